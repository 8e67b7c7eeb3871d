"""Recall and false positives of `mask` on public data.

- `--presidio DIRECTORY`: `synth_dataset_v2.json` and `FakeNameGenerator.com_3000.csv`, at any depth, as in the unpacked
  source distribution of presidio-evaluator 0.3.2. Both are synthetic.
- `sgd/`: utterances of the Schema-Guided Dialogue data set, with their annotated phone numbers.
- `tau-retail/`: recorded conversations, whose item and product ids have ten digits.

`--tuning` measures the rows with an even index, on which the rules were developed. The default is the other rows.
"""

import argparse
import csv
import gzip
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from multiagent import mask

DATA_DIRECTORY = Path(__file__).parent.parent / os.environ.get("MULTIAGENT_TEST_DATA", "../shared/data")
PRESIDIO_KINDS = {"PHONE_NUMBER", "CREDIT_CARD", "IBAN_CODE", "US_SSN", "EMAIL_ADDRESS"}
TEN_DIGIT_ID = re.compile(r"(?<!\d)\d{10}(?!\d)")

type Outcome = tuple[str, bool]  # the name of a measure, and whether one sample was masked


def is_masked(value: str, text: str) -> bool:
    """Whether no group of three or more characters of `value` is left, beyond those in the rest of `text`."""
    masked_text, other_text = mask(text), text.replace(value, "")
    groups = re.findall(r"\d{3,}", value) or [value]
    return value not in masked_text and all(masked_text.count(group) <= other_text.count(group) for group in groups)


def measure_presidio(directory: Path, rows: slice) -> Iterator[Outcome]:
    for sample in json.loads(next(directory.rglob("synth_dataset_v2.json")).read_bytes())[rows]:
        text = sample["full_text"]
        spans = [span for span in sample["spans"] if span["entity_type"] in PRESIDIO_KINDS]
        for span in spans:
            yield f"recall, Presidio {span['entity_type']}", is_masked(span["entity_value"], text)
        if not spans and re.search(r"\d", text):
            yield "false positives, Presidio texts with other numbers", mask(text) != text


def measure_fake_names(directory: Path, rows: slice) -> Iterator[Outcome]:
    with next(directory.rglob("FakeNameGenerator.com_3000.csv")).open(encoding="utf-8-sig") as file:
        for row in list(csv.DictReader(file))[rows]:
            for column in ("TelephoneNumber", "NationalID"):
                if (value := row[column].strip()) and "E+" not in value:  # a spreadsheet rounded some
                    yield f"recall, Fake Name Generator {column}", is_masked(value, f"It is {value}, thanks.")


def measure_dialogues(rows: slice) -> Iterator[Outcome]:
    for line in gzip.decompress((DATA_DIRECTORY / "sgd/dialogues.jsonl.gz").read_bytes()).splitlines()[rows]:
        for turn in json.loads(line)["turns"]:
            text = turn["utterance"]
            actions = [action for frame in turn["frames"] for action in frame["actions"]]
            numbers = [value for action in actions if action["slot"] == "phone_number" for value in action["values"]]
            for number in numbers:
                yield "recall, SGD phone numbers", is_masked(number, text)
            if not numbers and re.search(r"\d", text):
                yield "false positives, SGD utterances with other numbers", mask(text) != text


def measure_retail(rows: slice) -> Iterator[Outcome]:
    for line in (DATA_DIRECTORY / "tau-retail/conversations.jsonl").read_bytes().splitlines()[rows]:
        messages = json.loads(line)["messages"]
        for message, masked_message in zip(messages, mask(messages), strict=True):
            text = message.get("content") or ""
            for identifier in set(TEN_DIGIT_ID.findall(text)) if message["role"] != "tool" else ():
                yield "false positives, retail ids in one message", identifier not in mask(text)
                yield "false positives, retail ids in their conversation", identifier not in masked_message["content"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--presidio", type=Path, metavar="DIRECTORY")
    options = parser.parse_args()
    rows = slice(0 if options.tuning else 1, None, 20 if options.short else 2)
    outcomes = defaultdict(list)
    sources = [measure_dialogues(rows), measure_retail(rows)]
    if options.presidio:
        sources += [measure_presidio(options.presidio, rows), measure_fake_names(options.presidio, rows)]
    else:
        print("Presidio and Fake Name Generator: not measured. Pass --presidio.")
    for source in sources:
        for name, masked in source:
            outcomes[name].append(masked)
    for name, samples in sorted(outcomes.items(), reverse=True):
        print(f"{name}: {sum(samples):,} of {len(samples):,}")
    text = (DATA_DIRECTORY / "tau-retail/db.json").read_text("utf-8")
    for size in (100_000, 1_000_000):
        start_seconds = time.process_time()
        mask(text[-size:])
        print(f"{size:,} characters of retail orders: {time.process_time() - start_seconds:.2f} s of CPU time")


if __name__ == "__main__":
    main()
