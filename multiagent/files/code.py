"""Python objects named in a file, as `tools.py:name` or `package.module:name`. Loading one runs its code."""

import hashlib
import importlib.util
import pkgutil
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from multiagent.records.errors import ConfigError, unknown

NEVER_SHADOWED = {*sys.stdlib_module_names, "__main__", "multiagent"}
_lock = threading.RLock()
_modules: defaultdict[Path, dict[str, ModuleType]] = defaultdict(dict)  # by folder, then by plain name


def is_reference(text: str) -> bool:
    """Whether it reads as file.py:name or package.module:name."""
    source, _, name = text.rpartition(":")
    return name.isidentifier() and (source.endswith(".py") or all(map(str.isidentifier, source.split("."))))


def load_object(reference: str, folder: Path) -> Any:
    return Code(folder).load(reference)


class Code:
    """What the files in one folder name. Each source is looked for once, however many of its names are used."""

    def __init__(self, folder: Path) -> None:
        self._module = cache(partial(_load_module, folder))

    def load(self, reference: str) -> Any:
        source, _, name = reference.rpartition(":")
        if ", " in reference and ":" in source:
            raise ConfigError(f"{reference!r} names several things. Put them in brackets: [{reference}].")
        if not source or not name.isidentifier():
            raise ConfigError(f"{reference!r} does not name Python code. Write FILE.py:NAME or package.module:NAME.")
        if not hasattr(module := self._module(source), name):
            defined = [key for key, value in vars(module).items() if _worth_naming(key, value, module)]
            raise ConfigError(f"{source} has {unknown('definition', name, defined)}")
        return getattr(module, name)


def _load_module(folder: Path, source: str) -> ModuleType:
    path = (folder / source).resolve() if source.endswith(".py") else None
    if path and not path.is_file():
        raise ConfigError(f"there is no file {folder / source}. Paths are relative to the file that names them.")
    home = path.parent if path else folder.resolve()
    try:
        with _lock, _importing_from(home):
            return _run_file(path) if path else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        absent = isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}.")
        hint = ". Put it beside this file, install it, or add its folder to PYTHONPATH." if absent else ""
        raise ConfigError(f"cannot import {source}: {_describe(error, home)}{hint}") from error


def _worth_naming(name: str, value: Any, module: ModuleType) -> bool:
    own = getattr(value, "__module__", None) == module.__name__
    return not name.startswith("_") and (own or hasattr(value, "spec"))


def _run_file(path: Path) -> ModuleType:
    loaded = sys.modules.get(path.stem)
    if loaded and _within(loaded, path.parent):
        return loaded
    # A name of its own, so that it never stands in for another tools.py.
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:12]}".replace(".", "_")
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    _modules[path.parent][path.stem] = module
    return module


def _within(module: ModuleType, folder: Path) -> bool:
    """Whether importing its name from this folder would give this module."""
    top = folder / module.__name__.partition(".")[0]
    file = Path(getattr(module, "__file__", None) or "/").resolve()
    return file == top.with_suffix(".py") or file.is_relative_to(top)


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let `import helpers` find this folder's helpers.py, even if another folder's is already loaded."""
    importlib.invalidate_caches()
    names = {found.name for found in pkgutil.iter_modules([str(folder)])} - NEVER_SHADOWED

    def namesakes() -> dict[str, ModuleType]:
        return {name: module for name, module in sys.modules.copy().items() if name.partition(".")[0] in names}

    hidden = {name: sys.modules.pop(name) for name, module in namesakes().items() if not _within(module, folder)}
    for name, module in _modules[folder].items():
        if name.partition(".")[0] in names:
            sys.modules.setdefault(name, module)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name, module in namesakes().items():
            _modules[folder][name] = module
            if module.__name__ != name:
                del sys.modules[name]
        sys.modules.update(hidden)


def _describe(error: BaseException, folder: Path) -> str:
    """The error, after the last line of the user's own code that led to it."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    frames = [
        f"{frame.filename}:{frame.lineno}: "
        for frame in traceback.extract_tb(error.__traceback__)[1:]
        if Path(frame.filename).is_relative_to(folder) and "site-packages" not in frame.filename
    ]
    return f"{''.join(frames[-1:])}{type(error).__name__}: {error}"
