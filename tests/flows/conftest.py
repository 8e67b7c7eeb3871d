import pytest

from multiagent import ScriptedModel, Team


@pytest.fixture
async def team_of():
    """Builds teams on one journal file, so that a second one stands for a restarted process."""
    teams = []

    def build(*workers, script=(), **options):
        teams.append(Team(workers, **{"model": ScriptedModel(script), "store": "journal.db", **options}))
        return teams[-1]

    yield build
    for team in teams:
        await team.aclose()
