"""Teams that share a directory or a store. The scripted model is a test double."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from multiagent import ScriptedModel, StateError, StoreError, Team, Worker
from tests.core.desk import get_order

TEAM_FILE = "version: 1\nname: desk\nworkers: {help: {description: Help}}\n"


def create_team(*worker_names, description="Help", **options):
    model = ScriptedModel(lambda request: "Noted.")
    return Team([Worker(name, description) for name in worker_names], model=model, **options)


async def test_unnamed_teams_share_no_conversation_memory_or_retention():
    await create_team("clinic").run("Hi", conversation="c", user="ann")
    await create_team("clinic").remember("ann", "Morning appointments")
    shop = create_team("shop", retention_days=1e-9)
    await shop.purge()
    assert await shop.recall("ann", "appointments") == []
    with pytest.raises(StateError):
        await shop.events("c")
    assert await create_team("clinic").events("c")


async def test_teams_in_two_files_with_one_worker_name_are_apart():
    await create_team("help", description="Clinic").run("Hi", conversation="c")
    namespace = {"__file__": "shop.py", "Team": Team, "Worker": Worker}
    exec("team = Team([Worker('help', 'Shop')])\nsame_team = Team([Worker('help', 'Clinic')])", namespace)
    with pytest.raises(StateError):
        await namespace["team"].events("c")
    assert await namespace["same_team"].events("c")


async def test_an_unnamed_team_keeps_its_conversations_through_edits():
    await create_team("other").run("Hi")
    await create_team("orders").run("Hi", conversation="c")
    for names in (["orders", "billing"], ["billing"], ["billing"]):
        assert await create_team(*names, description="Edited").events("c")


async def test_two_teams_in_use_are_apart_even_with_the_same_worker_name():
    clinic, shop = create_team("help", description="Clinic"), create_team("help", description="Shop")
    await clinic.run("Hi", conversation="c")
    with pytest.raises(StateError):
        await shop.events("c")
    await clinic.aclose()
    await shop.aclose()
    with pytest.raises(StoreError, match=r"store\.db or store-2\.db"):
        await create_team("help", description="Edited").events("c")


async def test_a_renamed_worker_with_the_same_tools_keeps_the_store():
    model = ScriptedModel(["Noted."])
    async with Team([Worker("help", "Orders", tools=[get_order])], model=model) as team:
        await team.run("Hi", conversation="c")
    assert await Team([Worker("support", "Orders", tools=[get_order])], model=model).events("c")


async def test_forget_can_cover_every_unnamed_teams_store():
    await create_team("help").run("Hi", user="ann")
    assert [await create_team("support").forget("ann", all_teams=is_all) for is_all in (False, True)] == [0, 1]


async def test_a_default_store_without_an_index_goes_to_the_team_that_wrote_it():
    await create_team("clinic", store=".multiagent/store.db").run("Hi", conversation="c")
    with pytest.raises(StateError):
        await create_team("shop").events("c")
    assert await create_team("clinic").events("c")


async def test_a_damaged_index_is_an_error_that_names_it():
    await create_team("clinic").run("Hi")
    Path(".multiagent/stores.json").write_text("{")
    with pytest.raises(StoreError, match=r"stores\.json is damaged"):
        await create_team("clinic").run("Hi")


async def test_forget_covers_the_former_names_of_a_team_file():
    Path("team.yaml").write_text(TEAM_FILE)
    await Team.from_file("team.yaml", model=ScriptedModel(["Noted."])).run("Hi", user="ann")
    tenant = Team.from_file("team.yaml", name="tenant", model=ScriptedModel(["Noted."]))
    await tenant.run("Hi", user="ann")
    Path("team.yaml").write_text(TEAM_FILE.replace("desk", "support"))
    assert await Team.from_file("team.yaml").forget("ann") == 1
    assert await tenant.forget("ann") == 1


async def test_retention_covers_the_former_names_of_a_team_file(clock):
    Path("team.yaml").write_text(TEAM_FILE)
    former = Team.from_file("team.yaml", model=ScriptedModel(["Noted."]))
    await former.run("Hi", conversation="c")
    Path("team.yaml").write_text(TEAM_FILE.replace("desk", "support"))
    clock.skip(days=2)
    await Team.from_file("team.yaml", retention_days=1, clock=clock).purge()
    with pytest.raises(StateError):
        await former.events("c")


async def test_the_forget_command_fails_while_another_name_has_the_users_data():
    Path("team.yaml").write_text(f"{TEAM_FILE}store: shared.db\n")
    await create_team("help", name="former", store="shared.db").run("Hi", user="ann")
    command = [sys.executable, "-m", "multiagent", "forget", "team.yaml", "ann", "--yes"]
    first, second = (subprocess.run(command + more, capture_output=True, text=True) for more in ([], ["--all-teams"]))
    assert first.returncode == 1 and "'former'" in first.stderr
    assert second.returncode == 0 and "deleted: 1" in second.stderr


async def test_a_backup_reader_delays_only_the_overwriting_of_expired_data(clock):
    await create_team("help", store="store.db").run("I live at 5 Oak Road")
    clock.skip(days=2)
    team = create_team("help", store="store.db", retention_days=1, clock=clock)
    with closing(sqlite3.connect("store.db", isolation_level=None)) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT count(*) FROM events").fetchall()
        assert (await team.run("Hi")).reply == "Noted."
    await team.purge()
    assert not any(b"Oak Road" in path.read_bytes() for path in Path().glob("store.db*") if path.is_file())
