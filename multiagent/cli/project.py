"""The `init` command."""

import os
import shlex
from pathlib import Path

from multiagent.cli.output import Output
from multiagent.records.errors import ConfigError

STARTER = Path(__file__).parent / "starter"
FILES = ("team.yaml", "tools.py", "data.sql", "scenario.yaml")


def init(folder: Path) -> None:
    if taken := [str(folder / name) for name in FILES if (folder / name).exists() or (folder / name).is_symlink()]:
        raise ConfigError(f"nothing was written: {', '.join(taken)} already there. Name a new folder: init my-team")
    out = Output()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in FILES:
            with (folder / name).open("xb") as file:
                file.write((STARTER / name).read_bytes())
            out.print(f"wrote {folder / name}")
        if not os.path.lexists(ignore := folder / ".gitignore"):
            ignore.write_text(".multiagent/\n", encoding="utf-8")  # the store holds what customers wrote
    except OSError as error:
        raise ConfigError(f"cannot write {error.filename}: {error.strerror}.") from None
    scenario, team = (shlex.quote(str(folder / name)) for name in ("scenario.yaml", "team.yaml"))
    out.print(f"\nNext:\n  multiagent run {scenario}\n  multiagent chat {team}")
