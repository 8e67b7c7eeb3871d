"""A scripted model behind HTTP. It is a test double: it measures frameworks, not answers."""

import json
from http.client import HTTPConnection
from typing import Any


def tell(port: int, path: str, **body: Any) -> Any:
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request("POST", path, json.dumps(body))
        return json.load(connection.getresponse())
    finally:
        connection.close()
