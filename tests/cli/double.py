"""A test double: a loopback Chat Completions server that plays back a script."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def call(tool, /, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"index": 0, "id": f"call_{tool}", "type": "function", "function": function}]}


def to(worker):
    return call("delegate", worker=worker, goal="Help the customer")


STATUS = [to("orders"), call("get_order", order_id="A1001"), "Order A1001 has shipped."]
CANCEL = [to("orders"), call("cancel_order", order_id="A1002")]
STARTER_SCENARIO = [*STATUS, *CANCEL, "Done."]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((dict(self.headers), request))
        if not self.server.script:
            return self.answer(400, json.dumps({"error": {"message": "the script has ended"}}))
        step = self.server.script.pop(0)
        message = {"role": "assistant", **({"content": step} if isinstance(step, str) else step)}
        choice = {"index": 0, "delta" if request.get("stream") else "message": message, "finish_reason": "stop"}
        body = json.dumps({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}})
        if request.get("stream"):
            return self.answer(200, f"data: {body}\n\ndata: [DONE]\n\n", "text/event-stream")
        return self.answer(200, body)

    def answer(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


@contextmanager
def model_server(*script):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.seen = list(script), []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
