"""How long a long flow takes to build, to run up to an approval, and to resume from a new Team on the same journal."""

import argparse
import asyncio
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from multiagent import Budget, ScriptedModel, Team, tool
from multiagent.agents.flows import Flow, Step


@tool.write
def release() -> str:
    """Stands for any write that waits for an operator."""
    return "released"


@tool.read
async def add(number: int) -> int:
    """Add one to a number."""
    return number + 1


def chain(size: int) -> list[Step]:
    steps = [Step(f"s{n + 1}", add, args={"number": f"{{{{s{n}}}}}" if n else 0}) for n in range(size)]
    return [*steps[:-1], Step("gate", release), steps[-1]]


def fan_out(size: int) -> list[Step]:
    return [
        Step("numbers", lambda: list(range(size))),
        Step("sums", add, each="numbers", args={"number": "{{item}}"}, at_most=size),
        Step("gate", release),
        Step("end", reply="{{sums[-1]}}"),
    ]


async def measure(sizes: list[int]) -> None:
    print("shape     steps  build s   run s  resume s")
    for shape in (chain, fan_out):
        for size in sizes:
            with TemporaryDirectory() as folder:
                options = {"model": ScriptedModel([]), "store": Path(folder, "j.db"), "budget": Budget(seconds=3000)}
                start = time.process_time()
                flow = Flow("job", "A long job", shape(size))
                built = time.process_time()
                async with Team([flow], **options) as team:
                    paused = await team.run("Go")
                ran = time.process_time()
                async with Team([flow], **options) as team:
                    result = await team.approve(paused.approvals[0].id)
                resumed = time.process_time()
            assert result.output == size, result.reason
            print(f"{shape.__name__:8}{size:7,}{built - start:9.2f}{ran - built:8.2f}{resumed - ran:10.2f}")
    print("Seconds are CPU time. Each step is a tool call; no model is called.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true")
    asyncio.run(measure([100] if parser.parse_args().short else [1000, 10_000]))
