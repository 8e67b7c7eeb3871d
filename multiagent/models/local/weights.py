"""Find the GGUF file for a model name, downloading and converting it on first use."""

import json
import os
import re
from hashlib import sha256
from pathlib import Path

from multiagent.models.hub import fetch_file, list_files
from multiagent.records.errors import ConfigError

DEFAULT_GGUF = "ggml-org/SmolLM3-3B-GGUF:Q4_K_M"
DEFAULT_SAFETENSORS = "HuggingFaceTB/SmolLM3-3B"  # converted if the hub refuses DEFAULT_GGUF
CONVERTER_VERSION = 1  # increment when the converter's output changes
REPOSITORY_PATTERN = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w./-]+))?")
PREFERRED_VARIANTS = ("q4_k_m", "q4_0", "q8_0", "")
NAME_HINT = "Name a GGUF file (local:model.gguf) or a hub repository (local:owner/name or local:owner/name:Q4_K_M)."


def get_cache_directory() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("MULTIAGENT_CACHE") or user_cache_path("multiagent"))


def resolve_gguf_path(name: str = "") -> Path:
    """Return the file for `local:NAME`. The first call blocks for minutes; later calls use no network."""
    if not name:
        return _resolve_default_path()
    if (path := Path(name).expanduser()).is_file():
        return path
    match = REPOSITORY_PATTERN.fullmatch(name)
    if not match or match[1].lower().endswith(".gguf"):
        raise ConfigError(f"there is no model file {name!r}. {NAME_HINT}")
    return _find_cached_path(name) or _download_model(name, match[1], match[2] or "")


def _resolve_default_path() -> Path:
    if path := _find_cached_path(DEFAULT_GGUF) or _find_cached_path(DEFAULT_SAFETENSORS):
        return path
    try:
        return resolve_gguf_path(DEFAULT_GGUF)
    except ConfigError as error:
        # A timeout or a full disk must not start a download three times as large.
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        if status not in (401, 403, 404):
            raise
    return resolve_gguf_path(DEFAULT_SAFETENSORS)


def _get_output_path(name: str) -> Path:
    """The path of a converted model. With the suffix .path, it holds the path of a GGUF file in the hub's cache."""
    stem = name.partition(":")[0].partition("/")[2]
    name_hash = sha256(f"{CONVERTER_VERSION}{name}".encode()).hexdigest()[:8]
    return get_cache_directory() / "models" / f"{stem}-{name_hash}.gguf"


def _find_cached_path(name: str) -> Path | None:
    path = _get_output_path(name)
    if (pointer_path := path.with_suffix(".path")).is_file():
        path = Path(os.fsdecode(pointer_path.read_bytes()))
    return path if path.is_file() else None


def _download_model(name: str, repository: str, variant: str) -> Path:
    from filelock import FileLock

    output_path = _get_output_path(name)
    try:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(output_path.with_suffix(".lock")):
            if path := _find_cached_path(name):  # another process held the lock first
                return path
            files = list_files(repository)
            gguf_files = [file for file in files if file.endswith(".gguf") and "mmproj" not in file]
            if not gguf_files and not variant:
                _convert_repository(repository, files, output_path)
                return output_path
            path = _download_gguf(repository, gguf_files, variant)
            output_path.with_suffix(".path").write_bytes(os.fsencode(path))
            return path
    except OSError as error:
        raise ConfigError(
            f"cannot store {name} in {output_path.parent}: {error}. Set MULTIAGENT_CACHE to another directory."
        ) from error


def _download_gguf(repository: str, files: list[str], variant: str) -> Path:
    for candidate in (variant.lower(),) if variant else PREFERRED_VARIANTS:
        pattern = re.compile(rf"(?<![a-z0-9]){re.escape(candidate)}", re.IGNORECASE)  # F16 is not BF16
        if first_file := next(filter(pattern.search, files), None):
            stem = re.sub(r"-\d+-of-\d+\.gguf$", "-", first_file)  # a large model has numbered shards
            shard_paths = [fetch_file(repository, file) for file in files if file.startswith(stem)]
            return shard_paths[0]
    raise ConfigError(f"{repository} has no GGUF file like {variant!r}. It has: {', '.join(files) or '(none)'}.")


def _convert_repository(repository: str, files: list[str], output_path: Path) -> None:
    from multiagent.models.local import convert

    config_path = fetch_file(repository, "config.json")
    config = json.loads(config_path.read_bytes())
    shards = [file for file in files if re.fullmatch(r"model[^/]*\.safetensors", file)]
    family = None
    if shards:
        family = convert.find_model_family(config, json.loads(fetch_file(repository, "tokenizer.json").read_bytes()))
    if family is None:
        raise ConfigError(f"{repository} has no GGUF file, and only SmolLM2 and SmolLM3 are converted. {NAME_HINT}")
    for file in ("tokenizer_config.json", *shards):
        fetch_file(repository, file)
    partial_path = output_path.with_suffix(".partial")  # under the lock; a killed run's file is overwritten
    try:
        convert.convert_model(config_path.parent, config, family, partial_path)
        with partial_path.open("r+b") as partial_file:
            os.fsync(partial_file.fileno())
        partial_path.replace(output_path)
    finally:
        partial_path.unlink(missing_ok=True)
