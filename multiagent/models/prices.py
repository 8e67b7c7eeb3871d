"""Dollars for tokens."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import Field
from pydantic_core import from_json, to_json

from multiagent.records.base import Record
from multiagent.records.calls import Usage


class Price(Record):
    """Dollars for a million tokens. Cached tokens cost as much as other input unless stated."""

    input: float = Field(ge=0, allow_inf_nan=False)
    output: float = Field(ge=0, allow_inf_nan=False)
    cache_read: float | None = Field(None, ge=0, allow_inf_nan=False)
    cache_write: float | None = Field(None, ge=0, allow_inf_nan=False)


@dataclass(frozen=True, slots=True)
class Tariff:
    tiers: Sequence[Sequence[float]]  # (above this many input tokens, input, output, cache read, cache write), rising

    @classmethod
    def flat(cls, price: Price) -> Tariff:
        read, write = (price.input if rate is None else rate for rate in (price.cache_read, price.cache_write))
        return cls([(-1, price.input, price.output, read, write)])

    def cost(self, usage: Usage) -> float:
        _, fresh, output, read, write = next(tier for tier in reversed(self.tiers) if usage.input_tokens > tier[0])
        uncached = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
        cached = usage.cache_read_tokens * read + usage.cache_write_tokens * write
        return (uncached * fresh + cached + usage.output_tokens * output) / 1e6

    def bound(self, input_tokens: int, output_tokens: int) -> float:
        return max(
            (input_tokens * max(fresh, read, write) + output_tokens * output) / 1e6
            for start, fresh, output, read, write in self.tiers
            if input_tokens > start
        )


FREE = Tariff([(-1, 0, 0, 0, 0)])


@dataclass(frozen=True, slots=True)
class Listing:
    tariff: Tariff | None = None
    context_window: int | None = None


def get_listing(provider: str, url: str, model: str) -> Listing:
    """The context window and today's price in genai-prices' bundled table.

    With no provider named, the URL tells which it is.
    Loading the table takes longer than all the rest of start-up, so each answer is kept on disk for the day.
    """
    if not provider and not url.startswith("https:"):
        return Listing()  # no provider in the table is reached without TLS
    from platformdirs import user_cache_path

    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    package = find_spec("genai_prices")
    edition = [today.isoformat(), Path(str(package and package.origin)).stat().st_mtime_ns]
    name = sha256(f"{provider or url} {model}".encode()).hexdigest()[:16]
    file = user_cache_path("multiagent") / "prices" / f"{name}.json"
    with suppress(OSError, ValueError, TypeError):
        kept, tiers, window = from_json(file.read_bytes())
        if kept == edition:
            return Listing(Tariff(tiers) if tiers else None, window)
    tiers, window = _look_up(provider, url, model, today)
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(to_json([edition, tiers, window]))
    return Listing(Tariff(tiers) if tiers else None, window)


def _look_up(provider: str, url: str, model: str, today: datetime) -> tuple[list[list[float]], int | None]:
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, entry = get_snapshot().find_provider_model(model, None, provider or None, None if provider else url)
    except LookupError:
        return [], None
    # Where the price varies by the hour, the day's highest stands.
    day = [entry.get_prices(today + timedelta(hours=hour)) for hour in range(24)]
    rates = [[p.input_mtok, p.output_mtok, p.cache_read_mtok, p.cache_write_mtok] for p in day]
    rates = [[fresh, output, read or fresh, write or fresh] for fresh, output, read, write in rates]
    starts = {tier.start for hour in rates for rate in hour for tier in getattr(rate, "tiers", ())}
    columns = list(zip(*rates, strict=True))
    tiers = [[start, *(max(_rate(r, start) for r in column) for column in columns)] for start in sorted({-1, *starts})]
    return tiers, entry.context_window


def _rate(rate: Any, start: int) -> float:
    if hasattr(rate, "tiers"):
        rate = next((tier.price for tier in reversed(rate.tiers) if tier.start <= start), rate.base)
    return float(rate or 0)
