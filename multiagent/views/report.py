"""A suite's result as one masked HTML page, with no script and nothing to fetch."""

from base64 import b64encode
from collections import Counter
from hashlib import sha256

from markupsafe import Markup

from multiagent.simulation.results import SuiteResult
from multiagent.views.charts import Column, histogram
from multiagent.views.html import TEMPLATES, duration, mask_conversation, number, percent, templates
from multiagent.views.trace import traces


def render(suite: SuiteResult) -> str:
    style = "".join((TEMPLATES / name).read_text("utf-8") for name in ("shared.css", "report.css"))
    counted = [trial for trial in suite.trials if not trial.customer_failed]
    return (
        templates(masked=True)
        .get_template("report.html")
        .render(
            suite=suite,
            scenarios=sorted(suite.by_scenario(), key=lambda pair: (pair[0].ok, all(t.passed for t in pair[1]))),
            pass_k=[
                Column(f"{k}: {percent(share)}", f"pass^{k}: {percent(share)}", {"accent": share})
                for k, share in suite.metrics.pass_k.items()
            ],
            tokens=histogram(Counter(trial.usage.tokens for trial in counted), number),
            seconds=histogram(Counter(turn.seconds for trial in counted for turn in trial.turns), duration, 0.001),
            traces=traces,
            mask_conversation=mask_conversation,
            style=Markup(style),
            style_hash=Markup(b64encode(sha256(style.encode()).digest()).decode()),
        )
    )
