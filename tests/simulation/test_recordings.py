"""Recording and replaying. What is recorded here is a scripted test double."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from multiagent import ScriptedModel, Team, Worker
from multiagent.records.calls import Completion, Message, Usage
from multiagent.records.errors import ModelError
from multiagent.records.events import Thought
from multiagent.records.phrases import FOR_MODELS
from multiagent.simulation import run_scenario, run_suite
from multiagent.simulation.export import to_scenario
from tests.simulation.bank import balance, call, make_confirming_team, make_team, obey, scenario

TURNS = "balance A1 balance A2 credit A1 credit A2", "close A1", "Thanks"
FILE = Path("recordings/s.json")
KEY = "sk-" + "a1B2" * 8


def silent(**options):
    return make_team(ScriptedModel(lambda request: pytest.fail("a model was called")), **options)


def course(trial):
    return [turn.result.reply for turn in trial.turns], trial.usage, trial.faults, trial.failures


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"faults": [{"tool": "balance", "kind": "junk", "probability": 0.5}, {"model": "*", "kind": "rate_limit"}]},
        {"budget": {"rounds": 1}, "expect": {"max_rounds": 3, "status": ["answered", "out_of_budget"]}},
    ],
)
async def test_parallel_workers_replay_as_recorded(keys):
    team = make_team(ScriptedModel(obey, price={"input": 1, "output": 2}))
    live = await run_suite([scenario(*TURNS, team=team, operator="approve", **keys)], mode="record", trials=3, seed=4)
    again = await run_suite([scenario(*TURNS, team=silent(), operator="approve", **keys)], mode="replay", trials=12)
    assert live.ok
    assert [course(trial)[::2] for trial in again.trials] == [course(trial)[::2] for trial in live.trials] * 4
    assert (again.ok, again.metrics.tokens, again.models) == (True, live.metrics.tokens, ["scripted"])
    assert again.metrics.cost == pytest.approx(live.metrics.cost)


async def test_a_recording_on_another_kind_of_model_replays_without_it():
    on_embedded = scenario(TURNS[0], team=make_team("local"))
    assert (await run_scenario(on_embedded, mode="record", model=ScriptedModel(obey))).passed
    assert (await run_scenario(on_embedded, mode="replay")).failures == []


async def test_a_replacement_model_gets_its_own_prompts_and_not_those_of_the_model_declared():
    def played(declared):
        workers = [Worker(name, "Accounts", tools=[balance], model=declared) for name in ("reader", "writer")]
        return scenario("balance A1 balance A2", team=Team(workers, model=ScriptedModel([])))

    async def offered(declared):
        seen = set()

        def spy(request):
            seen.update(tool.name for tool in request.tools)
            return obey(request)

        assert (await run_scenario(played(declared), mode="record", model=ScriptedModel(spy))).passed
        assert (await run_scenario(played(declared), mode="replay")).failures == []
        return seen

    assert await offered("local") == await offered(None)


@pytest.mark.parametrize("options", [{"retries": 0}, {"retries": 5}, {"retries": 2, "fallback": ScriptedModel(obey)}])
async def test_a_rate_limit_replays_with_the_retries_and_fallbacks_of_the_recorded_model(options):
    keys = {"faults": {"model": "*", "kind": "rate_limit", "times": 4}, "expect": {"status": ["answered", "failed"]}}
    limited = scenario("Hi", team=make_team(ScriptedModel(obey, **options)), **keys)
    live, again = [await run_scenario(limited, mode=mode) for mode in ("record", "replay")]
    assert live.passed
    assert course(again) == course(live)


async def test_a_changed_prompt_fails_with_its_diff():
    await run_scenario(scenario("balance A1"), mode="record")
    changed = scenario("balance A1", team=silent(instructions="Be kind."), known_failure="Not for this.")
    result = await run_suite([changed], mode="replay")
    (failure,) = result.trials[0].failures
    assert (result.ok, failure.key) == (False, "recording")
    assert [line for line in failure.actual.splitlines()[3:] if line[0] in "+-"] == [
        "-Be brief.",
        "+Be kind.",
    ]


async def test_a_recording_survives_reworded_runtime_prompts():
    phrases = {key: f"Reworded. {text}" for key, text in FOR_MODELS.items()}
    phrases["confirm"] = "Shall I do this? {action}"
    turns = *TURNS, "balance A9"
    original, reworded = ScriptedModel(obey), ScriptedModel(obey)
    await run_scenario(scenario(*turns, team=make_team(reworded, phrases=phrases), operator="approve"))
    live = await run_scenario(scenario(*turns, team=make_team(original), operator="approve"), mode="record")
    assert all("Reworded." in request.messages[0].text for request in reworded.requests)
    assert not any("Reworded." in request.messages[0].text for request in original.requests)
    again = await run_scenario(scenario(*turns, team=silent(phrases=phrases), operator="approve"), mode="replay")
    assert (again.failures, again.usage) == ([], live.usage)
    assert [turn.result.status for turn in again.turns] == [turn.result.status for turn in live.turns]


async def test_steps_with_the_same_input_replay_in_order():
    steps = ["", "Hello."]  # the runtime's request for another answer adds no user input
    live = await run_scenario(scenario("Hi"), mode="record", model=ScriptedModel(steps))
    again = await run_scenario(scenario("Hi"), mode="replay")
    assert course(again) == course(live)
    recording = json.loads(FILE.read_text())
    first_step, second_step = recording["trials"][0]["steps"]
    assert first_step["key"] == second_step["key"]
    recording["trials"][0]["steps"] = [first_step]
    FILE.write_text(json.dumps(recording))
    assert "more often" in (await run_scenario(scenario("Hi"), mode="replay")).failures[0].actual


async def test_the_file_grows_linearly_with_the_conversation():
    sizes = []
    for turn_count in (4, 8):
        await run_scenario(scenario(*["balance A1"] * turn_count), mode="record")
        sizes.append(FILE.stat().st_size)
    assert sizes[1] < 2 * sizes[0]


@pytest.mark.parametrize(
    ("keys", "shown"),
    [
        ({"world": {"accounts": {"A1": {"balance": 11}}}}, '+{"balance":11'),
        ({"turns": ["Please, balance A1"]}, "+Please, balance A1"),
        ({"facts": {"tier": "gold"}}, "gold"),
        ({"team": silent(constraints="Never guess.")}, "+Never guess."),
        (
            {"team": Team([Worker("reader", "Balances"), Worker("writer", "Changes")], model=ScriptedModel([]))},
            "-tool balance: ",
        ),
        ({"team": make_team(ScriptedModel([], name="other"))}, "+models: other"),
        ({"team": silent(settings={"temperature": 1})}, "+temperature: 1"),
        ({"now": "2031-01-01"}, "+date: 2031-01-01"),
    ],
)
async def test_whatever_the_user_controls_is_compared(keys, shown):
    await run_scenario(scenario("balance A1"), mode="record")
    (failure,) = (await run_scenario(scenario("balance A1", **keys), mode="replay")).failures
    assert "record again" in failure.expected
    assert shown in failure.actual


async def test_a_message_that_a_hook_adds_is_compared():
    class AddNote:
        def __init__(self, note):
            self.note = note

        def before_model(self, ctx, agent, request):
            return replace(request, messages=[Message("system", self.note), *request.messages])

    await run_scenario(scenario("Hi", team=make_team(hooks=[AddNote("Note 1")])), mode="record")
    assert (await run_scenario(scenario("Hi", team=silent(hooks=[AddNote("Note 1")])), mode="replay")).passed
    changed = await run_scenario(scenario("Hi", team=silent(hooks=[AddNote("Note 2")])), mode="replay")
    assert "+Note 2" in changed.failures[0].actual


async def test_a_confirmation_call_is_replayed():
    def make_case(model, answer):
        return scenario("credit A1", answer, team=make_confirming_team(model), expect={"actions": "credit"})

    script = {"writer": [call("credit", account_id="A1"), "Credited."], "confirmation": ["approve"]}
    live = await run_scenario(make_case(ScriptedModel(script), "Yes. Is it instant?"), mode="record")
    again = await run_scenario(make_case(ScriptedModel([]), "Yes. Is it instant?"), mode="replay")
    assert (live.passed, live.usage.rounds, course(again)) == (True, 3, course(live))
    changed = await run_scenario(make_case(ScriptedModel([]), "No. Is it instant?"), mode="replay")
    assert "the input of confirmation has changed" in changed.failures[0].actual


async def test_compaction_replays_at_the_recorded_context_window():
    def respond(request):
        return "Noted. " * 200 if request.scene else "The customer sent messages."

    long_conversation = scenario(*[f"Message {index}" for index in range(10)])
    live = await run_scenario(long_conversation, mode="record", model=ScriptedModel(respond, context_window=4096))
    assert "summary" in [event.agent for event in live.events if isinstance(event, Thought)]
    assert course(await run_scenario(long_conversation, mode="replay")) == course(live)


@pytest.mark.parametrize("options", [{}, {"max_tokens": 50}])
async def test_a_truncated_answer_replays_with_the_recorded_output_cap(options):
    def truncate_answer(request):
        return Completion(text="Hel", cut_off=True, usage=Usage(output_tokens=request.max_tokens))

    model = ScriptedModel([truncate_answer, "Hello."], **options)
    live = await run_scenario(scenario("Hi"), mode="record", model=model)
    assert live.passed
    assert course(await run_scenario(scenario("Hi"), mode="replay")) == course(live)


@pytest.mark.parametrize(("verb", "actions"), [("confirm", ["credit"]), ("decline", [])])
async def test_a_decision_by_approval_id_runs_and_is_exported(verb, actions):
    team = make_confirming_team(ScriptedModel([call("credit", account_id="A1"), "All right."]))
    trial = await run_scenario(
        scenario("credit A1", {verb: "credit"}, team=team, user="u7", expect={"actions": actions})
    )
    assert (trial.failures, trial.turns[1].speaker) == ([], "customer")
    assert f"- {verb}: credit" in to_scenario(trial.events)


async def test_a_customer_cannot_confirm_what_waits_for_an_operator():
    (failure,) = (await run_scenario(scenario("close A1", {"confirm": "close"}))).failures
    assert (failure.key, failure.actual) == ("confirm", "close waiting for the operator")


async def test_running_out_of_budget_is_not_replayed_for_another_budget():
    await run_scenario(scenario("balance A1", budget={"rounds": 1}), mode="record")
    assert (await run_scenario(scenario("balance A1"), mode="replay")).failures[0].key == "recording"


async def test_the_file_is_stable_and_holds_no_key():
    keys = {"stubs": {"balance": {"returns": f"use {KEY}"}}, "now": "2031-01-01"}
    await run_scenario(scenario("balance A1", **keys), mode="record")
    first = FILE.read_text()
    await run_scenario(scenario("balance A1", **keys), mode="record")
    assert KEY not in first
    assert FILE.read_text() == first
    FILE.write_text(first, encoding="utf-8-sig", newline="\r\n")
    assert (await run_scenario(scenario("balance A1", **keys), mode="replay")).passed


async def test_a_provider_outage_does_not_replace_a_recording():
    await run_scenario(scenario("Hi"), mode="record")
    good, down = FILE.read_text(), ScriptedModel(lambda request: ModelError("no key", "auth"))
    (failure,) = (await run_scenario(scenario("Hi"), mode="record", model=down)).failures
    assert (FILE.read_text(), failure.actual) == (good, "not saved, because a model call failed: no key")


@pytest.mark.parametrize(("text", "cause"), [(None, "cannot read"), ("<<<<", "JSON"), ('{"version": 3}', "version")])
async def test_a_missing_or_bad_recording_fails_its_scenario(text, cause):
    if text:
        FILE.parent.mkdir()
        FILE.write_text(text)
    assert cause in (await run_scenario(scenario("Hi"), mode="replay")).failures[0].actual


async def test_the_customer_and_judge_are_replayed_too():
    played = scenario(customer="Get A1 credited", expect={"actions": "credit", "judge": "Polite"})
    models = {"customer_model": ScriptedModel(["credit A1", "[DONE]"])}
    live = await run_scenario(played, mode="record", judge_model=ScriptedModel([json.dumps({"pass": True})]), **models)
    again = await run_scenario(played, mode="replay")
    assert (again.passed, again.customer_usage, again.judgements) == (True, live.customer_usage, live.judgements)


@pytest.mark.parametrize(
    ("turns", "keys"),
    [
        (["I am on 13812345678, a@example.com: balance A1 balance A9", "close A1"], {"operator": "approve"}),
        (["close A2", {"reject": "close", "note": "no"}, "post A1"], {"allow": "post"}),
        (["close A2"], {}),
        (["credit A1", {"settle": "credit", "happened": True}], {"faults": {"tool": "credit", "kind": "timeout"}}),
    ],
)
async def test_a_conversation_becomes_a_masked_scenario_that_needs_no_data(turns, keys):
    incident = await run_scenario(scenario(*turns, user="b@example.com", expect={"max_rounds": 99}, **keys))
    text = to_scenario(incident.events, team="tests.simulation.bank:make_team")
    assert "example.com" not in text
    assert "13812345678" not in text
    Path("incident.yaml").write_text(text, encoding="utf-8")
    again = await run_scenario("incident.yaml")
    assert again.failures == []
    assert [turn.result.status for turn in again.turns] == [turn.result.status for turn in incident.turns]
    assert not (await run_scenario("incident.yaml", model=ScriptedModel(lambda request: "No."))).passed
