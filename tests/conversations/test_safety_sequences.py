"""The short run of benchmarks.safety, and proof that it detects each fault that it is for."""

import pytest

from benchmarks.safety.sequence import OperationSequence, Violation
from multiagent.conversation.deps import DepsProvider
from multiagent.runtime.write_identity import WriteIdentity
from multiagent.tools import Tool


async def run_sequences(seeds, store):
    for seed in seeds:
        await OperationSequence(seed, store).run_operations()


async def test_random_sequences_agree_with_the_reference_model(store):
    await run_sequences(range(25), store)


async def can_always_rebuild(*_):
    return True


@pytest.mark.parametrize(
    ("owner", "method_name", "faulty_method"),
    [
        (WriteIdentity, "_has_same_values", lambda *_: True),
        (WriteIdentity, "_classify_repeat_in_turn", lambda *_: "duplicate"),
        (Tool, "has_version", lambda self, stored: stored.startswith(self.version)),
        (DepsProvider, "can_rebuild", can_always_rebuild),
    ],
    ids=[
        "identifiers that differ in case merge",
        "every repeat is dropped",
        "helper changes are missed",
        "team's deps",
    ],
)
async def test_the_sequences_detect_a_reverted_fix(monkeypatch, owner, method_name, faulty_method):
    monkeypatch.setattr(owner, method_name, faulty_method)
    with pytest.raises(Violation):
        await run_sequences(range(100), "store.db")
