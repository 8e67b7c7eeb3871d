"""Each conversation in a store that commit cfabfd0 wrote continues under the current code."""

import gzip
import sys
from contextlib import AsyncExitStack

import httpx
import pytest

from multiagent import ScriptedModel
from multiagent.service import Options, create_app
from tests.conversations.all_events.team import OPERATOR_TOKEN, STORE_ARCHIVE, USER, make_team

call = ScriptedModel.call
# A tool's version is a hash of its bytecode, so another interpreter requests each stored approval again.
IS_GENERATOR_PYTHON = sys.version_info[:2] == (3, 14)
CONVERSATIONS = (
    "confirmation approval question doubt routed plan flow guided crash cancelled long cache-miss cache-hit memory "
    "approved escalation job chat released draft queued"
)
EVENT_TYPES = (
    "message brief summary resumed cancelled thinking thought route review handoff cached report tool_start tool_end "
    "question waiting decided operator done released"
)


@pytest.fixture
def writes():
    return []


@pytest.fixture
async def open_team(sqlite_file, writes):
    """Open the stored team. Each agent runs its scripted steps, and then answers "Finished."."""
    sqlite_file.parent.mkdir()
    sqlite_file.write_bytes(gzip.decompress(STORE_ARCHIVE.read_bytes()))
    async with AsyncExitStack() as stack:

        def open_team(*, router=False, **steps):
            agents = ("supervisor", "orders", "billing", "faq", "other")
            model = ScriptedModel({agent: [*steps.get(agent, ()), *["Finished."] * 4] for agent in agents})
            team = make_team(sqlite_file, model, writes, router=router)
            stack.push_async_callback(team.aclose)
            return team

        yield open_team


@pytest.fixture
async def open_client(open_team):

    async with AsyncExitStack() as stack:

        async def open_client(**steps):
            app = create_app(open_team(**steps), Options(token=OPERATOR_TOKEN))
            await stack.enter_async_context(app.state.lifespan())
            headers = {"Authorization": f"Bearer {OPERATOR_TOKEN}"}
            client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1", headers=headers)
            return await stack.enter_async_context(client)

        yield open_client


async def get_inbox_item(team, conversation):
    [item] = [item for item in await team.inbox() if item.conversation == conversation]
    return item


async def repeat_if_requested_again(approve):
    result = await approve()
    return result if IS_GENERATOR_PYTHON else await approve()


async def post_message(client, conversation, text, **headers):
    body = {"text": text, "conversation": conversation, "user": USER}
    return (await client.post("/v1/messages", json=body, headers=headers)).raise_for_status().json()


def get_prompt_text(team):
    return "\n".join(message.text for request in team.model.requests for message in request.messages)


async def test_every_stored_event_type_loads(open_team):
    team = open_team()
    events = [event for conversation in CONVERSATIONS.split() for event in await team.events(conversation)]
    assert {event.type for event in events} == set(EVENT_TYPES.split())


@pytest.mark.parametrize(
    ("conversation", "order_id"), [("confirmation", "A-1001"), ("routed", "A-1002"), ("guided", "A-1005")]
)
async def test_yes_runs_the_write_that_waits_for_the_customer(open_team, writes, conversation, order_id):
    team = open_team(router=None if conversation == "routed" else False)
    result = await repeat_if_requested_again(lambda: team.run("yes", conversation=conversation, user=USER))
    assert (result.status, writes) == ("answered", [f"cancel {order_id}"])
    assert f"Cancel order {order_id}" in result.reply


async def test_a_stored_confirmation_is_declined_by_id(open_team, writes):
    team = open_team()
    result = await team.decline_action((await get_inbox_item(team, "confirmation")).id, user=USER)
    assert (result.status, result.approvals, writes) == ("answered", [], [])


@pytest.mark.parametrize(("conversation", "invoice_id"), [("approval", "INV-200"), ("plan", "INV-77")])
async def test_an_operator_approves_a_stored_request(open_team, writes, conversation, invoice_id):
    team = open_team()

    async def approve_request():
        return await team.approve((await get_inbox_item(team, conversation)).id)

    result = await repeat_if_requested_again(approve_request)
    assert (result.status, writes) == ("answered", [f"refund {invoice_id}"])
    lookups = [end for end in await team.audit(conversation) if end.call.tool == "get_order"]
    assert len(lookups) == (conversation == "plan")  # the finished handoff does not run again


async def test_the_answer_to_a_stored_question_reaches_the_worker(open_team):
    team = open_team(orders=[call("get_order", order_id="A-2001"), "It is packed."])
    result = await team.run("A-2001", conversation="question", user=USER)
    assert (result.status, result.reply) == ("answered", "It is packed.")
    assert [(record.tool, record.outcome) for record in result.calls] == [("get_order", "ok")]


async def test_a_settled_write_does_not_run_again(open_team, writes):
    team = open_team()
    result = await team.settle((await get_inbox_item(team, "doubt")).id, happened=True)
    assert (result.status, writes) == ("answered", [])
    assert "Credit invoice INV-500" in result.reply


async def test_a_crashed_turn_reports_its_write_without_repeating_it(open_team, writes):
    result = await open_team().resume("crash")
    assert (result.status, writes) == ("answered", [])
    assert "Credit invoice INV-300" in result.reply


async def test_a_paused_flow_continues_from_its_question(open_team, writes):
    team = open_team()
    result = await team.run("too late", conversation="flow", user=USER)
    assert (result.status, writes) == ("needs_approval", [])
    result = await team.run("yes", conversation="flow", user=USER)
    assert (result.status, writes) == ("answered", ["cancel A-1004"])
    assert "Closed A-1004: too late" in result.reply


async def test_a_long_conversation_keeps_its_messages_facts_and_identifiers(open_team):
    steps = {"supervisor": [call("delegate", worker="orders", goal="Track it")]}
    team = open_team(**steps, orders=[call("get_order", order_id="A-1007")])
    result = await team.run("Where is the order that I mentioned?", conversation="long", user=USER)
    assert [(record.tool, record.outcome) for record in result.calls] == [("get_order", "ok")]
    for expected_text in ("Answer 1.", "ACC-42", "A-1007", "Answer 12."):
        assert expected_text in get_prompt_text(team)


@pytest.mark.parametrize("conversation", ["cache-miss", "cache-hit", "memory", "approved", "cancelled", "released"])
async def test_a_conversation_without_a_pause_takes_another_message(open_team, conversation):
    result = await open_team().run("And on Sundays?", conversation=conversation, user=USER)
    assert (result.status, result.reply) == ("answered", "Finished.")


async def test_an_escalation_is_handed_back(open_team):
    team = open_team()
    assert (await team.run("Hello?", conversation="escalation", user=USER)).status == "escalated"
    await team.hand_back("escalation")
    assert (await team.run("Thanks", conversation="escalation", user=USER)).status == "answered"


async def test_memories_are_recalled(open_team):
    assert "I prefer email" in [fact.value for fact in await open_team().recall(USER, "email")]


async def test_a_finished_job_is_idempotent_and_its_question_is_answerable(open_client, writes):
    client = await open_client()
    job = await post_message(client, "job", "Cancel A-1008", **{"Idempotency-Key": "job-1"})
    assert (job["id"], job["reply"]["confirm"]) == ("job-1", ["Cancel order A-1008"])
    await repeat_if_requested_again(lambda: post_message(client, "job", "yes"))
    assert writes == ["cancel A-1008"]


async def test_a_queued_job_runs_at_startup(open_client):
    client = await open_client(supervisor=["It is on its way."])
    job = await post_message(client, "queued", "Where is A-1010?", **{"Idempotency-Key": "queued-1"})
    assert (job["state"], job["reply"]["text"]) == ("done", "It is on its way.")


async def test_a_held_draft_is_sent_and_then_confirmed(open_client, writes):
    client = await open_client()
    [draft] = [item for item in (await client.get("/v1/inbox")).json() if item["kind"] == "draft"]
    (await client.post(f"/v1/drafts/{draft['id']}/send")).raise_for_status()
    job = await post_message(client, "draft", "Cancel A-1009", **{"Idempotency-Key": "draft-1"})
    assert job["reply"]["confirm"] == ["Cancel order A-1009"]
    await repeat_if_requested_again(lambda: post_message(client, "draft", "yes"))
    assert writes == ["cancel A-1009"]


async def test_a_chat_completions_history_finds_its_conversation(open_client):
    client = await open_client()
    history = [("user", "Hello"), ("assistant", "Hello, Ann."), ("user", "When do you open?")]
    body = {"messages": [{"role": role, "content": content} for role, content in history], "user": USER}
    response = await client.post("/v1/chat/completions", json=body)
    assert response.headers["X-Conversation-Id"] == "chat"
    assert response.json()["choices"][0]["message"]["content"] == "Finished."
