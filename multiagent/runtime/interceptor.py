"""All that a turn reaches beyond the runtime. A simulation puts its own in place of this."""

from collections.abc import Sequence

from multiagent.models import Model
from multiagent.models.model import Attempt
from multiagent.records.calls import Completion, Request
from multiagent.records.handoffs import Handoff
from multiagent.routing.router import Route, Router
from multiagent.tools import Tool


class Outside:
    async def ready(self, part: Model | Router) -> None:
        await part.ready()

    def model(self, declared: Model) -> Model:
        """The model for which a worker's prompt is worded."""
        return declared

    async def respond(
        self, agent: str, model: Model, request: Request, attempt: Attempt, deadline: float
    ) -> Completion:
        return await model.respond(request, attempt, deadline)

    async def route(self, router: Router | None, brief: Handoff, earlier_messages: Sequence[str]) -> Route | None:
        return await router.route(brief, earlier_messages) if router else None

    def tool(self, tool: Tool) -> Tool:
        return tool
