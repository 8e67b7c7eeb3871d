"""Budgets that outlast a turn: a conversation's, and a user's for one day."""

import asyncio
import time
from dataclasses import dataclass

from multiagent.budget import Limits, Need
from multiagent.records.results import Spend
from multiagent.store.database import Database, Sql, about_user

ROWS = "spending WHERE team = ? AND person = ? AND scope = ?"


@dataclass(frozen=True, slots=True)
class Allowance:
    """An account in the store, so that it holds across processes. A hold that is never settled stays charged."""

    database: Database
    key: tuple[str, str, str]  # team, user, scope
    limits: Limits

    async def reserve(self, name: str, need: Need, deadline: float) -> Spend:
        def draw(sql: Sql) -> Spend | None:
            tokens, rounds, cost = sql(f"SELECT sum(tokens), sum(rounds), sum(cost) FROM {ROWS}", *self.key)[0]
            used = Spend(tokens=tokens or 0, rounds=rounds or 0, cost=cost or 0)
            left = deadline - time.monotonic()
            if hold := need.fit(self.limits, used):
                self._add(sql, name, hold, self.database.now() + left)
                return hold
            holders = sql(
                f"SELECT DISTINCT owner FROM {ROWS} AND hold != '' AND until > ?", *self.key, self.database.now()
            )
            if left <= 0 or used.rounds >= self.limits.rounds or not any(self.database.alive(o) for (o,) in holders):
                raise self.limits.refusal(used, need)
            return None

        while (hold := await self.database.transaction(draw, about=about_user(*self.key[:2]))) is None:
            await asyncio.sleep(0.05)
        return hold

    async def settle(self, name: str, spent: Spend) -> None:
        def replace(sql: Sql) -> None:
            if sql(f"DELETE FROM {ROWS} AND hold = ? RETURNING hold", *self.key, name):  # unless forgotten meanwhile
                self._add(sql, "", spent, self.database.now())

        await self.database.transaction(replace, about=about_user(*self.key[:2]))

    def _add(self, sql: Sql, hold: str, spend: Spend, until: float) -> None:
        sql(
            "INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (team, person, scope, hold) DO UPDATE"
            " SET tokens = spending.tokens + excluded.tokens, rounds = spending.rounds + excluded.rounds,"
            " cost = spending.cost + excluded.cost, until = excluded.until",
            *(*self.key, hold, spend.tokens, spend.rounds, spend.cost or 0, self.database.owner, until),
        )
