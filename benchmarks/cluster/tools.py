"""The trial desk's tools. Every process writes to the one ledger."""

import os
from pathlib import Path

from benchmarks.desk import Desk

_desk = Desk(Path(os.environ.get("TRIAL_LEDGER", "ledger")), latency=0.2)
look, cancel, refund = (_desk.tools[name] for name in ("look", "cancel", "refund"))
