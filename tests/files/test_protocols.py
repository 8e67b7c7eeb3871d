import json
import runpy
from pathlib import Path

import jsonschema_rs
import pytest

from multiagent.files.reader import read
from multiagent.files.search import kind_of

ROOT = Path(__file__).parents[2]


def validator(kind):
    return jsonschema_rs.validator_for(json.loads((ROOT / f"protocols/{kind}.schema.json").read_text()))


def plain(path):
    return json.loads(json.dumps(read(path).root.value))


def test_the_schemas_are_current():
    committed = {path.name: path.read_text(encoding="utf-8") for path in ROOT.glob("protocols/*.schema.json")}
    assert committed == runpy.run_path(str(ROOT / "protocols/generate.py"))["schemas"](), "run `make schemas`"


def test_shipped_files_follow_the_schemas():
    paths = [path for folder in ("roles", "scenarios", "multiagent/cli") for path in (ROOT / folder).rglob("*.yaml")]
    assert len(paths) > 20
    for path in paths:
        validator(kind_of(path)).validate(plain(path))


@pytest.mark.parametrize("change", [{"version": 2}, {"agents": {}}, {"workers": {"a": {"tools": [{"mpc": {}}]}}}])
def test_the_team_schema_refuses_mistakes(change):
    assert not validator("team").is_valid(plain(ROOT / "scenarios/shop/team.yaml") | change)
