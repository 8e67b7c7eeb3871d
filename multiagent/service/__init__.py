"""A team behind HTTP. It needs the `server` extra."""

from multiagent.records.errors import missing_extra

try:
    from multiagent.service.access import Caller
    from multiagent.service.app import create_app
    from multiagent.service.metrics import Metrics
    from multiagent.service.options import Options
    from multiagent.service.service import Service
    from multiagent.service.spans import Spans
except ModuleNotFoundError as error:
    raise missing_extra("server", "Serving a team") from error

__all__ = ["Caller", "Metrics", "Options", "Service", "Spans", "create_app"]
