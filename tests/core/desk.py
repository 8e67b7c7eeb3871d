"""A small help desk, and shorthand for scripting its model (a test double)."""

from multiagent import ScriptedModel, Team, Worker, tool

call = ScriptedModel.call


def delegate(worker, goal="help", **more):
    return call("delegate", worker=worker, goal=goal, **more)


def ask(question):
    return call("cannot_finish", why="need_info", message=question)


DECLINE = call("cannot_finish", why="not_my_job", message="not mine")


@tool.read
async def get_order(order_id: str) -> dict:
    """Delivery status of one order."""
    return {"order_id": order_id, "status": "shipped", "tracking_id": "TRK-77"}


@tool.read
def track(tracking_id: str) -> str:
    """Where a parcel is."""
    return "in Leeds"


def desk(script, **options):
    workers = [Worker("orders", "Orders", tools=[get_order]), Worker("parcels", "Parcels", tools=[track])]
    return Team(workers, model=ScriptedModel(script), store=":memory:", **options)


def solo(script, *tools, team=None, **options):
    worker = Worker("solo", "Everything", tools=tools, **options)
    return Team([worker], model=ScriptedModel(script), store=":memory:", **(team or {}))


def is_extension(earlier, later):
    """Whether the request `later` starts with all of `earlier`, as a provider's prefix cache needs."""
    before, after = earlier.shown(), later.shown()
    return before["tools"] == after["tools"] and before["messages"] == after["messages"][: len(before["messages"])]


def seen(team, index=-1):
    """All the text of one request to the model."""
    return "\n".join(message.text for message in team.model.requests[index].messages)


def observed(team, index=-1):
    return team.model.requests[index].messages[-1].text


def agent_of(request):
    return "supervisor" if request.scene.role == "supervisor" else request.scene.handoff.worker
