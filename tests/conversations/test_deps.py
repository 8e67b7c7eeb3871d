"""A turn runs with its caller's deps, or not at all. The scripted model is a test double."""

import pytest

from multiagent import Context, MissingDepsError, tool
from tests.conversations.cuts import at, cut

C = {"conversation": "c", "user": "ann"}


@pytest.fixture
def seen_deps():
    return []


@pytest.fixture
def start_team(start, seen_deps):
    async def apply_write(ctx: Context, order_id: str):
        seen_deps.append(ctx.deps)

    approvers = {"credit": "operator", "cancel": "customer", "ship": False}
    tools = [tool.write(apply_write, name=name, approval=approver) for name, approver in approvers.items()]
    return lambda deps=lambda user: "team-secret": start(*tools, deps=deps)


async def test_the_process_that_got_the_deps_uses_them_for_their_own_turn(start_team, seen_deps):
    team = start_team()
    (approval,) = (await team.run("credit A1", **C, deps="eu-secret")).approvals
    await team.run("ship B2", **C, deps="us-secret")
    await team.approve(approval.id)
    assert seen_deps == ["us-secret", "eu-secret"]
    assert not any("secret" in event.model_dump_json() for event in await team.events("c"))
    assert not team.deps_provider.retained


async def test_another_process_refuses_until_it_is_given_the_deps(start_team, seen_deps):
    (approval,) = (await start_team().run("credit A1", **C, deps="eu")).approvals
    with pytest.raises(MissingDepsError, match="Pass deps="):
        await start_team().approve(approval.id)
    await start_team().approve(approval.id, deps="eu")
    assert seen_deps == ["eu"]


async def test_a_yes_without_the_deps_runs_nothing(start_team, seen_deps):
    await start_team().run("cancel A1", **C, deps="eu")
    with pytest.raises(MissingDepsError):
        await start_team().run("yes", **C)
    await start_team().run("yes", **C, deps="eu-refreshed")
    assert seen_deps == ["eu-refreshed"]


async def test_a_rejection_needs_no_deps(start_team):
    (approval,) = (await start_team().run("credit A1", **C, deps="eu")).approvals
    assert "Not done: Credit" in (await start_team().reject(approval.id)).reply
    assert await start_team().inbox() == []


async def test_deps_that_equal_the_factorys_are_rebuilt(start_team, seen_deps):
    (approval,) = (await start_team().run("credit A1", **C, deps="team-secret")).approvals
    await start_team().approve(approval.id)
    assert seen_deps == ["team-secret"]


async def test_a_message_for_another_tenant_continues_no_turn(start_team, seen_deps):
    def get_tenant(user, facts):
        return facts["tenant"]

    (approval,) = (await start_team(get_tenant).run("credit A1", **C, facts={"tenant": "eu"})).approvals
    await start_team(get_tenant).run("cancel B2", **C, facts={"tenant": "us", "page": "cart"})
    await start_team(get_tenant).run("yes", **C, facts={"tenant": "us", "page": "home"})
    await start_team(get_tenant).run("cancel C3", **C)
    assert "Not done: Cancel" in (await start_team(get_tenant).run("yes", **C, facts={"tenant": "uk"})).reply
    await start_team(get_tenant).approve(approval.id)
    await start_team(get_tenant).run("ship D4", **C)
    assert seen_deps == ["us", "eu", "uk"]


@pytest.mark.parametrize(("message_id", "expected"), [("first", ["eu-refreshed"]), ("second", [])])
async def test_only_a_resend_lends_its_deps_to_an_interrupted_turn(start_team, seen_deps, message_id, expected):
    await cut(start_team(), lambda team: team.run("ship A1", **C, deps="eu", message_id="first"), at("handoff"))
    await start_team().run("hello", **C, deps="eu-refreshed", message_id=message_id)
    assert seen_deps == expected
