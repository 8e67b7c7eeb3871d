"""Prints the API's description: python -m multiagent.service.openapi > protocols/openapi.json"""

import json

from multiagent.agents.worker import Worker
from multiagent.service.app import create_app
from multiagent.team import Team


def document() -> str:
    app = create_app(Team([Worker("any", "The API is the same for every team")], model="local", store=":memory:"))
    return json.dumps(app.openapi(), indent=1)


if __name__ == "__main__":
    print(document())
