"""Stops a team at an exact event, leaving in the store what a killed process would."""

from contextlib import suppress

from multiagent import StoreError


async def cut(team, work, when, *, stored=True):
    """Nothing is stored after the first event for which `when` holds. Returns whether there was one."""
    append, dead = team.store.append, False

    async def until_dead(lease, entries, recap):
        nonlocal dead
        for entry in entries:
            if dead:
                break
            dead = when(entry[0])
            if stored or not dead:
                await append(lease, [entry], recap if entry is entries[-1] else None)
        if dead:
            raise StoreError("cut")

    team.store.append = until_dead
    with suppress(StoreError):
        await work(team)
    team.store.append = append
    return dead


def at(kind):
    return lambda event: event.type == kind
