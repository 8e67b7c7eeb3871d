import asyncio
from contextlib import aclosing
from pathlib import Path

import pytest

from multiagent.service import following
from multiagent.service.jobs import MAX_BACKLOG
from tests.service.shop import Shop


def text_of(events):
    text = ""
    for event in events:
        if event["type"] in ("delta", "reset"):
            text = event["text"] if event["type"] == "reset" else text + event["text"]
    return text


def stream(client, text, conversation="c1", **options):
    body = {"text": text, "conversation": conversation}
    return client.events("/v1/messages?mode=stream", "POST", json=body, **options)


async def transcript(client, conversation="c1"):
    return [(m["role"], m["text"]) for m in (await client.read(f"/v1/conversations/{conversation}"))["messages"]]


async def test_wait_gives_the_reply_and_the_conversation_can_be_read(served):
    ann = served.customer("ann")
    job = await ann.say("hello 你好", None)
    assert (job["state"], job["result"]) == ("done", None)
    assert job["reply"] == {"text": "You said: hello 你好", "status": "answered", "confirm": [], "approvals": []}
    assert await transcript(ann, job["conversation"]) == [("customer", "hello 你好"), ("team", "You said: hello 你好")]
    assert [(c["id"], c["opening"]) for c in await ann.read("/v1/conversations")] == [
        (job["conversation"], "hello 你好")
    ]
    assert await served.customer("bob").read("/v1/conversations") == []


async def test_a_transcript_is_read_in_pages(served):
    for n in range(3):
        await served.operator.say(f"m{n}")
    first = await served.operator.read("/v1/conversations/c1?limit=4")
    rest = await served.operator.read(f"/v1/conversations/c1?limit=4&after={first['seq']}")
    assert (first["more"], rest["more"]) == (True, False)
    assert [m["text"] for m in first["messages"] + rest["messages"]][::2] == ["m0", "m1", "m2"]


async def test_a_wait_that_runs_out_becomes_a_poll(serve, shop):
    ann = (await serve(shop.team, wait=0.05)).customer("ann")
    response = await ann.post("/v1/messages", json={"text": "hi SLOW"})
    assert (response.status_code, response.json()["reply"]) == (202, None)
    shop.gates["SLOW"].set()
    job = await ann.ended(response.json())
    polled = await ann.read(f"/v1/conversations/{job['conversation']}/jobs/{job['id']}")
    assert polled["reply"]["text"] == "You said: hi SLOW"


async def test_a_stream_gives_progress_then_text_as_it_is_written(served):
    events = [event async for event in stream(served.customer("ann"), "look at the order A1001")]
    kinds = [event["type"] for event in events]
    assert kinds[0] == kinds[-1] == "job" and "progress" in kinds and kinds.count("delta") > 1
    assert text_of(events) == events[-2]["text"] == events[-1]["reply"]["text"] == "You said: look at the order A1001"


async def test_a_stream_dropped_after_any_event_resumes_with_none_missed_or_repeated(served, shop):
    await served.operator.say("an earlier turn")
    whole = [event async for event in stream(served.operator, "look A1")]
    for cut in range(1, len(whole) - 1):
        conversation, before = f"cut{cut}", []
        await served.operator.say("an earlier turn", conversation)
        async with aclosing(stream(served.operator, "look A1", conversation)) as events:
            async for event in events:
                before.append(event)
                if len(before) == cut or event["type"] == "done":
                    break
        path = f"/v1/conversations/{conversation}/jobs/{before[0]['id']}/events"
        after = [e async for e in served.operator.events(path, headers={"Last-Event-ID": event["last_id"] or "0"})]
        assert [e["seq"] for e in before + after if "seq" in e] == [e["seq"] for e in whole if "seq" in e]
        resumed = after if event["last_id"] else [{"type": "reset", "text": ""}, *after]
        assert text_of(before + resumed) == after[-1]["reply"]["text"] == "You said: look A1"


async def test_a_long_history_is_followed_whole_and_then_live(served):
    for n in range(40):
        await served.operator.say(f"look A{n}")
    stored = len(await served.operator.read("/v1/conversations/c1/journal"))
    seqs = []
    async with aclosing(served.operator.events("/v1/conversations/c1/events")) as events:
        async for event in events:
            seqs += [event["seq"]] if "seq" in event else []
            if event.get("seq") == stored:
                await served.operator.say("one more", mode="submit")
            elif event["type"] == "done" and len(seqs) > stored:
                break
    assert stored > 200 and seqs == list(range(1, len(seqs) + 1))


async def test_a_queued_message_shows_its_place_and_streams_only_its_own_events(serve, shop):
    served = await serve(shop.team, concurrency=1, queue=2, poll=0.02)
    ann = served.customer("ann")
    await ann.say("first SLOW", mode="submit")
    await shop.entered["SLOW"].wait()
    assert (await ann.say("second", "c2", "submit"))["position"] == 1
    events = stream(ann, "third")
    assert (await anext(events))["position"] == 2
    full = await ann.post("/v1/messages", json={"text": "fourth"})
    assert (full.status_code, full.headers["retry-after"]) == (503, "5")
    await ann.act("/v1/conversations/c2/cancel")
    assert (await anext(events))["position"] == 1
    shop.gates["SLOW"].set()
    assert [e["text"] async for e in events if e["type"] in ("message", "reply")] == ["third", "You said: third"]


async def test_an_operator_does_not_queue_behind_other_conversations_turns(serve, shop):
    served = await serve(shop.team, concurrency=1)
    await served.operator.say("hello")
    await served.operator.say("hi SLOW", "c2", "submit")
    await shop.entered["SLOW"].wait()
    assert (await served.operator.act("/v1/conversations/c1/reply", text="Here I am"))["state"] == "done"


async def test_one_conversation_keeps_its_order_and_cannot_fill_the_queue(served, shop):
    texts = ["m SLOW", *(f"m{n}" for n in range(1, MAX_BACKLOG))]
    jobs = [await served.operator.say(text, mode="submit") for text in texts]
    assert (await served.operator.post("/v1/messages", json={"text": "x", "conversation": "c1"})).status_code == 429
    shop.gates["SLOW"].set()
    await served.operator.ended(jobs[-1])
    assert [text for role, text in await transcript(served.operator) if role == "customer"] == texts


@pytest.mark.parametrize("conversation", ["c1", None])
async def test_a_resend_is_answered_once(served, shop, conversation):
    ann = served.customer("ann")
    jobs = await asyncio.gather(*(ann.say("hello", conversation, key="k1") for _ in range(5)))
    assert all(job == jobs[0] for job in jobs) and len(shop.model.requests) == 1
    body = {"text": "something else", "conversation": conversation}
    assert (await ann.post("/v1/messages", json=body, headers={"Idempotency-Key": "k1"})).status_code == 409
    assert (await served.customer("bob").say("hello", None, key="k1"))["conversation"] != jobs[0]["conversation"]


async def test_a_yes_confirms_only_what_it_could_have_seen(served, shop):
    ann = served.customer("ann")
    await ann.say("cancel SLOW1", mode="submit")
    early = await ann.say("yes", mode="submit")
    shop.gates["SLOW1"].set()
    await ann.ended(early)
    assert shop.writes == []
    assert (await ann.say("cancel A2", "c2"))["reply"]["confirm"] == ["Cancel A2"]
    await ann.say("yes", "c2")
    assert shop.writes == ["cancel A2"]


async def test_cancel_ends_the_turn_drops_the_queue_and_leaves_the_conversation_usable(served, shop):
    ann = served.customer("ann")
    jobs = [await ann.say(text, mode="submit") for text in ("wait SLOW", "queued")]
    await shop.entered["SLOW"].wait()
    assert [job["state"] for job in await ann.act("/v1/conversations/c1/cancel")] == ["cancelling", "cancelled"]
    assert [(await ann.ended(job))["state"] for job in jobs] == ["cancelled", "cancelled"]
    assert (await ann.say("again"))["reply"]["text"] == "You said: again"
    assert [role for role, _ in await transcript(ann)] == ["customer", "team", "customer", "team"]


async def test_an_approval_runs_its_write_once_and_the_customer_hears(served, shop):
    ann = served.customer("ann")
    assert (await ann.say("refund A1"))["reply"]["status"] == "needs_approval"
    [item] = await served.operator.read("/v1/inbox")
    path, key = f"/v1/approvals/{item['id']}/approve", {"Idempotency-Key": "k"}
    answers = await asyncio.gather(*(served.operator.post(path, json={"by": "eve"}, headers=key) for _ in range(3)))
    answers.append(await served.operator.post(path, json={"by": "eve"}, headers=key))
    assert {answer.json()["result"]["actions"][0]["approved_by"] for answer in answers} == {"eve"}
    assert (await served.operator.post(path)).status_code == 404
    assert shop.writes == ["refund A1"] and "Done: Refund A1" in (await transcript(ann))[-1][1]
    assert (await ann.get("/v1/conversations/c1/jobs/k")).status_code == 404


async def test_of_two_operators_who_decide_at_once_the_second_is_told(served, shop):
    await served.operator.say("refund A1")
    [item] = await served.operator.read("/v1/inbox")
    await served.operator.say("meanwhile SLOW", mode="submit")
    await served.operator.post(f"/v1/approvals/{item['id']}/reject?mode=submit")
    second = asyncio.create_task(served.operator.post(f"/v1/approvals/{item['id']}/approve"))
    while len((await served.operator.read("/v1/conversations/c1"))["jobs"]) < 3:
        pass
    shop.gates["SLOW"].set()
    assert (await second).status_code == 409 and shop.writes == []


async def test_a_write_in_doubt_is_settled(served):
    assert (await served.operator.say("ship A1"))["reply"]["status"] == "escalated"
    [item] = await served.operator.read("/v1/inbox")
    assert (await served.operator.post(f"/v1/approvals/{item['id']}/approve")).status_code == 404
    job = await served.operator.act(f"/v1/doubts/{item['id']}/settle", happened=True)
    assert "Done: Ship A1" in job["reply"]["text"] and await served.operator.read("/v1/inbox") == []


async def test_take_over_reply_and_hand_back(served, shop):
    ann, eve = served.customer("ann"), served.customer("eve", scope="openid multiagent:operator")
    await ann.say("hello")
    await eve.act("/v1/conversations/c1/take-over")
    assert (await ann.say("anyone?"))["reply"]["status"] == "escalated" and len(shop.model.requests) == 1
    await eve.act("/v1/conversations/c1/reply", text="Eve here", by="someone else")
    seen = [(await client.read("/v1/conversations/c1"))["messages"][-1] for client in (ann, eve)]
    assert [(m["role"], m["text"], m["by"]) for m in seen] == [("operator", "Eve here", by) for by in (None, "eve")]
    await eve.act("/v1/conversations/c1/hand-back")
    assert (await eve.post("/v1/conversations/c1/hand-back")).status_code == 409
    assert (await ann.say("back"))["reply"]["text"] == "You said: back"


async def test_a_deps_factory_that_raises_fails_the_job_and_tells_the_customer_no_more(serve, store):
    served = await serve(Shop(store, deps=lambda user: 1 / 0).team)
    job = await served.customer("ann").say("hello")
    assert (job["state"], job["error"], job["reply"]) == ("failed", "something went wrong", None)


async def test_forgetting_a_user_leaves_nothing_in_the_store(serve, shop, sqlite_file):
    hook = {"webhook_url": "http://127.0.0.1:1/", "webhook_secret": "whsec_" + "A" * 32}
    served = await serve(shop.team, draft=True, poll=60, **hook)
    await served.customer("ann").say("refund ZEBRA77")
    assert b"ZEBRA77" in sqlite_file()
    assert (await served.operator.delete("/v1/users/ann")).json() == {"conversations": 1}
    assert b"ZEBRA77" not in sqlite_file()


async def test_prompts_reload_and_a_bad_file_changes_nothing(serve):
    prompt, shops = Path("prompt.md"), []
    prompt.write_text("Be brief")

    def load():
        shops.append(Shop(":memory:", prompt))
        return shops[-1].team

    served = await serve(load(), reload=load)
    running = await served.operator.say("hi SLOW", mode="submit")
    await shops[0].entered["SLOW"].wait()
    prompt.write_text("Be kind")
    assert (await served.operator.act("/v1/reload"))["version"] != shops[0].team.version
    shops[0].gates["SLOW"].set()
    assert (await served.operator.ended(running))["state"] == "done"
    prompt.unlink()
    assert "prompt.md" in (await served.operator.post("/v1/reload")).json()["error"]["message"]
    await served.operator.say("again")
    assert "Be kind" in shops[1].model.requests[0].messages[0].text and len(await transcript(served.operator)) == 4


async def test_a_stream_does_not_carry_over_to_the_next_owner_of_its_name(serve, shop):
    served = await serve(shop.team, poll=60)
    await served.customer("ann").say("hello")
    events = served.customer("ann").events("/v1/conversations/c1/events")
    await anext(events)
    await served.operator.delete("/v1/users/ann")
    await served.customer("bob").say("look BOB1")
    assert "BOB1" not in str([event async for event in events])


async def test_retention_spares_an_old_conversation_with_a_new_message(serve, store):
    served = await serve((shop := Shop(store, retention_days=1)).team, concurrency=1)
    await served.operator.say("hello")
    await shop.team.store.database.execute("UPDATE conversations SET updated = 0")
    await served.operator.say("hi SLOW", "c2", "submit")
    job = await served.operator.say("again", mode="submit")
    await shop.team.purge()
    shop.gates["SLOW"].set()
    assert (await served.operator.ended(job))["state"] == "done"


async def test_keeping_a_quiet_stream_alive_adds_no_event(serve, shop, monkeypatch):
    monkeypatch.setattr(following, "QUIET", 0)
    served = await serve(shop.team, poll=0.005)
    asyncio.get_running_loop().call_later(0.3, shop.gates["SLOW"].set)
    assert text_of([event async for event in stream(served.operator, "hi SLOW")]) == "You said: hi SLOW"


async def test_a_reply_that_is_read_while_its_commit_still_syncs_is_neither_repeated_nor_taken_back(serve, shop):
    served, append = await serve(shop.team, poll=0.005), shop.team.store.append

    async def slow_to_return(lease, entries, recap):
        await append(lease, entries, recap)
        await asyncio.sleep(0.1 if recap else 0)

    shop.team.store.append = slow_to_return
    events = [event async for event in stream(served.customer("ann"), "hi")]
    assert text_of(events) == "You said: hi"
    assert [event["type"] for event in events[-2:]] == ["reply", "job"]
