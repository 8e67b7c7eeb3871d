"""A suite's result as masked JUnit XML: one test case for each scenario."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from multiagent.records.text import visible
from multiagent.simulation.results import SuiteResult
from multiagent.text.masking import Masker

NOT_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}


def to_junit(result: SuiteResult) -> str:
    suite = Element("testsuite", name="multiagent", timestamp=result.started.isoformat(), time=f"{result.seconds:.3f}")
    for scenario, trials in result.by_scenario():
        seconds = f"{sum(trial.seconds for trial in trials):.3f}"
        case = SubElement(suite, "testcase", classname="scenarios", name=scenario.name, time=seconds)
        failed = [trial for trial in trials if not trial.passed]
        if not scenario.ok:
            message = f"{len(failed)} of {len(trials)} trials failed: {failed[0].failures[0].where}"
            stories = dict.fromkeys(Masker(trial.events).mask(trial.story()) for trial in failed)
            SubElement(case, "failure", message=message).text = "\n\n".join(stories)
        elif failed and scenario.known_failure:
            SubElement(case, "skipped", message=f"known failure: {scenario.known_failure}")
    if result.interrupted:
        case = SubElement(suite, "testcase", classname="scenarios", name="the whole suite")
        SubElement(case, "error", message=f"interrupted after {len(result.trials)} of {result.planned} trials")
    for name, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        suite.set(name, str(len(suite.findall(f".//{tag}"))))
    root = Element("testsuites")
    root.append(suite)
    indent(root)
    text = visible(tostring(root, encoding="unicode")).translate(NOT_XML)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
