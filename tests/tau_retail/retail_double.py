"""A test double that plays the customer, the supervisor and the workers from scripts. It understands nothing.

A script is a list of steps, each a customer's message and the calls that follow it. The double keeps no state: each
message and goal ends in a mark that says where in which script it stands.
"""

import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from benchmarks.tau_retail.team import DOMAINS
from multiagent import ScriptedModel

OWNERS = {write.__name__: worker for worker, domain in DOMAINS.items() for write in domain.writes}
STEP = re.compile(r"\[step (\w+) (\d+)\]")
PART = re.compile(r"\[part (\w+) (\d+) (\d+)\]")


def call(name, /, **arguments):
    return {"name": name, "arguments": arguments}


def gold_script(retail, key):
    """Gold actions leave out many look-ups. These come first, and then each write has a message of its own."""
    gold, customer = retail.gold[key], retail.customers[key]
    writes = [each for each in gold if each["name"] in OWNERS]
    reads = [each for each in gold if each["name"] not in (*OWNERS, "transfer_to_human_agents")]
    with retail.world.fresh() as db:
        orders = {key: db["orders"][key] for w in writes if (key := w["arguments"].get("order_id"))}
        owners = {order["user_id"] for order in orders.values()}
        logins = [each for each in reads if each["name"].startswith("find_user")]
        logins = logins or [call("find_user_id_by_email", email=db["users"][owner]["email"]) for owner in owners]
        owners |= {found for each in logins if (found := retail.perform(db, each)) in db["users"]}
    swapped = {item for w in writes if "new_item_ids" in w["arguments"] for item in w["arguments"]["item_ids"]}
    products = [line["product_id"] for o in orders.values() for line in o["items"] if line["item_id"] in swapped]
    added = [call("list_all_product_types"), *(call("get_order_details", order_id=key) for key in orders)]
    added += [call("get_product_details", product_id=key) for key in products]
    looks = [*logins, *(call("get_user_details", user_id=owner) for owner in owners), *added, *reads]
    looks = [each for index, each in enumerate(looks) if each not in looks[:index]]
    rest = [("Go on, please.", [each]) for each in gold if each not in reads]
    return [(" ".join([*customer["facts"], customer["goal"]]), looks), *rest]


def recorded_script(messages):
    steps = []
    for message in messages:
        if message["role"] == "user":
            steps.append((message["content"], []))
        for each in message.get("tool_calls") or ():
            steps[-1][1].append(call(each["name"], **each["arguments"]))
    return steps


def _parts(calls):
    """Runs of calls that one worker can make."""
    parts = []
    for each in calls:
        owner = OWNERS.get(each["name"])
        if not parts or (owner and parts[-1][0] not in (None, owner)):
            parts.append([None, []])
        parts[-1][0] = parts[-1][0] or owner
        parts[-1][1].append(each)
    return [(worker or "account", own) for worker, own in parts]


class Double:
    def __init__(self, scripts, goals):
        """`goals` has the text by which each script's customer is known."""
        self.scripts, self.goals = scripts, goals

    def decide(self, messages, tools):
        """Text or a call, from (role, text) pairs and the names of the tools on offer."""
        if not tools:
            return self._customer(messages[0][1], messages[-1][1])
        # The history also has earlier steps, so count only the results after the latest mark.
        mark_index, said = [
            (index, text)
            for index, (role, text) in enumerate(messages)
            if role == "user" and (STEP.search(text) or PART.search(text))
        ][-1]
        made = sum(role == "tool" for role, _ in messages[mark_index:])
        if "delegate" not in tools:
            if not PART.search(said):  # a follow-up, which the supervisor divides into parts
                return call("cannot_finish", why="not_my_job", message="")
            key, step, part = PART.findall(said)[-1]
            calls = _parts(self.scripts[key][int(step)][1])[int(part)][1]
            return calls[made] if made < len(calls) else f"That was part {part} of step {step}."
        key, step = STEP.findall(said)[-1]
        parts = _parts(self.scripts[key][int(step)][1])
        if made == len(parts):
            return "What else?"
        return call("delegate", worker=parts[made][0], goal=f"[part {key} {step} {made}]", review=made + 1 < len(parts))

    def _customer(self, system, transcript):
        key = next((key for key, texts in self.goals.items() if all(text in system for text in texts)), None)
        if key is None:
            return "A summary."
        if "Please confirm" in transcript.rpartition("Support: ")[2]:
            return "yes"
        step, script = len(STEP.findall(transcript)), self.scripts[key]
        return f"{script[step][0]} [step {key} {step}]" if step < len(script) else "[DONE]"

    def model(self):
        def answer(request):
            step = self.decide([(m.role, m.text) for m in request.messages], [tool.name for tool in request.tools])
            return step if isinstance(step, str) else ScriptedModel.call(step["name"], **step["arguments"])

        return ScriptedModel(answer)

    @contextmanager
    def serving(self):
        """As a Chat Completions server on loopback. Gives its URL."""
        with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
            server.double = self
            Thread(target=server.serve_forever, args=(0.01,)).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/v1"
            finally:
                server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(raw)
        messages = [(message["role"], message.get("content") or "") for message in body["messages"]]
        step = self.server.double.decide(messages, [tool["function"]["name"] for tool in body.get("tools", ())])
        message = {"role": "assistant", "content": step}
        if not isinstance(step, str):
            function = {"name": step["name"], "arguments": json.dumps(step["arguments"])}
            made = {"index": 0, "id": f"call{len(messages)}", "type": "function", "function": function}
            message = {"role": "assistant", "tool_calls": [made]}
        choice = {"index": 0, "delta" if body.get("stream") else "message": message, "finish_reason": "stop"}
        reply = json.dumps({"choices": [choice], "usage": {"prompt_tokens": len(raw) // 4, "completion_tokens": 30}})
        data = (f"data: {reply}\n\ndata: [DONE]\n\n" if body.get("stream") else reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if body.get("stream") else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def gold_double(retail):
    goals = {key: [c["goal"], c["persona"], *c["facts"]] for key, c in retail.customers.items()}
    longest_first = dict(sorted(goals.items(), key=lambda pair: -len("".join(pair[1]))))  # one may hold another
    return Double({key: gold_script(retail, key) for key in retail.gold}, longest_first)
