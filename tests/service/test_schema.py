import asyncio
import os
from pathlib import Path

import pytest

from multiagent.service.openapi import document
from tests.service.conftest import TOKEN, signed

ROOT = Path(__file__).parents[2]
# In an environment of its own, since it pins an older jsonschema-rs than this package needs.
SCHEMATHESIS = os.environ.get("SCHEMATHESIS") or ROOT / ".venv/schemathesis/bin/schemathesis"
# So that it reaches a conversation and a job that exist, as well as those that do not.
CONFIG = """
[dictionaries.known]
values = ["c1", "c2"]
[parameters]
"path.conversation" = { dictionary = "known", probability = 0.7 }
"path.id" = { dictionary = "known", probability = 0.5 }
"""


def test_the_published_description_is_current():
    published = (ROOT / "protocols/openapi.json").read_text().strip()
    assert published == document(), "run: python -m multiagent.service.openapi > protocols/openapi.json"


@pytest.mark.integration
@pytest.mark.parametrize("who", ["operator", "customer"])
async def test_schemathesis_finds_no_server_error(serve, shop, who):
    served = await serve(shop.team, rate=10**6)
    await served.customer("ann").say("refund A1", key="c1")
    await served.customer("ann").say("ship A2", "c2", key="c2")
    Path("schemathesis.toml").write_text(CONFIG)
    process = await asyncio.create_subprocess_exec(
        *(SCHEMATHESIS, "run", ROOT / "protocols/openapi.json", "--url", served.url),
        *("--header", f"Authorization: Bearer {TOKEN if who == 'operator' else signed('ann')}"),
        *("--checks", "not_a_server_error,response_schema_conformance", "--phases", "coverage,fuzzing"),
        *("--exclude-operation-id", "follow_conversation"),  # its stream never ends
        *("--max-examples", "40", "--seed", "1", "--suppress-health-check", "all"),
        stdout=asyncio.subprocess.PIPE,
    )
    report, _ = await process.communicate()
    print(report.decode())
    assert process.returncode == 0
