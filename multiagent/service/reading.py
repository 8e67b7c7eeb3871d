"""Jobs and conversations as a caller may see them."""

from multiagent.records.base import clip
from multiagent.records.events import Done, Released
from multiagent.service.access import Caller
from multiagent.service.jobs import Job
from multiagent.service.service import Service
from multiagent.service.shapes import Heading, JobView, Transcript
from multiagent.service.views import SPOKEN, line, reply
from multiagent.store.conversations import read_recap

HEADINGS = "SELECT name, person, updated, recap FROM conversations"


def visible(job: Job, caller: Caller) -> bool:
    return caller.operator or job.request.work.from_customer


async def job_view(service: Service, job: Job, caller: Caller) -> JobView:
    view = JobView(id=job.id, conversation=job.conversation, kind=job.kind, state=job.state)
    if job.error:
        view.error = job.error if caller.operator else "something went wrong"
    if job.state == "queued":
        view.position = await service.jobs.position(job)
    for event in await service.team.store.events(job.row, after=job.answer - 1, limit=1) if job.answer else ():
        if isinstance(event, Done | Released):
            view.held = isinstance(event, Done) and event.held
            view.reply = None if view.held or not event.result.reply else reply(event.result)
            view.result = event.result if caller.operator else None
    return view


async def headings(service: Service, user: str | None, before: float, limit: int) -> list[Heading]:
    store = service.team.store
    where, values = (" AND person = ?", [user]) if user else ("", [])
    statement = f"{HEADINGS} WHERE team = ? AND updated < ?{where} ORDER BY updated DESC LIMIT ?"
    return [_heading(*row) for row in await store.database.execute(statement, store.team, before, *values, limit)]


def _heading(name: str, user: str, updated: float, stored: str | None) -> Heading:
    recap = read_recap(stored)
    opening = clip(recap.opening or next((said for said, _ in recap.exchanges), ""), 200)
    return Heading(id=name, user=user or None, updated=updated, with_person=recap.with_person, opening=opening)


async def transcript(
    service: Service, conversation: str, row: int, caller: Caller, after: int, limit: int
) -> Transcript:
    store = service.team.store
    stored = await store.database.execute(f"{HEADINGS} WHERE id = ?", row)
    heading = _heading(*stored[0]) if stored else _heading(conversation, "", 0, None)  # forgotten meanwhile
    # Jobs first, so that one which ends meanwhile is in one list or the other.
    jobs = [job for job in await service.jobs.unfinished(conversation) if visible(job, caller)]
    events = await store.events(row, after=after, types=SPOKEN, limit=limit)
    return Transcript(
        **vars(heading),
        messages=[said for event in events if (said := line(event, operator=caller.operator))],
        jobs=[await job_view(service, job, caller) for job in jobs],
        seq=events[-1].seq if events else after,
        more=len(events) == limit,
    )
