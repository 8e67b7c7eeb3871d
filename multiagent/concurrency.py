"""Running users' functions and the runtime's own tasks."""

import asyncio
import inspect
import os
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import cache, partial, wraps
from typing import Any


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await a user's function. A sync one runs in a thread, which a timeout abandons."""
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        result = await _run_in_thread(partial(function, *args, **kwargs))
        return await result if inspect.isawaitable(result) else result
    except SystemExit as error:  # as from argparse or click. asyncio would stop the event loop.
        raise RuntimeError(f"the function called sys.exit({error.code!r})") from error


async def _run_in_thread[T](function: Callable[[], T]) -> T:
    import anyio.to_thread

    # A limiter of its own: with a shared one, tools that hang would use up the time of those queued behind them.
    return await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))


async def together[T](coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run in parallel. The first error cancels the rest, and is raised as itself once they have ended."""
    work = list(coroutines)
    if len(work) == 1:
        return [await work[0]]
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in work]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


async def to_the_end[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Finish even if cancelled, and only then pass the cancellation on."""
    import anyio

    task = asyncio.create_task(coroutine)
    try:
        await asyncio.wait([task])  # asyncio.shield would also log an error that is raised below
        return task.result()
    except asyncio.CancelledError:
        with anyio.CancelScope(shield=True):  # or a host's anyio scope would cancel each wait at once
            while not task.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([task])
        task.result()
        raise


def wait_for[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Block on a coroutine from any thread, even one whose own event loop is running."""
    future = _submit_coroutine(coroutine)
    try:
        return future.result()
    finally:
        future.cancel()


def bridge_to_asyncio[**P, T](function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Let a trio task await `function`, which then runs on a background asyncio loop."""

    @wraps(function)
    async def run_function(*args: P.args, **kwargs: P.kwargs) -> T:
        if _is_in_asyncio():
            return await function(*args, **kwargs)
        future = _submit_coroutine(function(*args, **kwargs))
        try:
            return await _run_in_thread(future.result)
        finally:
            future.cancel()

    return run_function


def bridge_iterator[T](iterator: AsyncIterator[T]) -> AsyncIterator[T]:
    """Let a trio task iterate over `iterator`, none of whose items is None."""

    @bridge_to_asyncio
    async def get_next() -> T | None:
        return await anext(iterator, None)

    async def iterate_items() -> AsyncIterator[T]:
        nonlocal iterator
        try:
            while (item := await get_next()) is not None:
                yield item
        finally:
            del iterator  # its own event loop then closes it

    return iterator if _is_in_asyncio() else iterate_items()


def _is_in_asyncio() -> bool:
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False


def _submit_coroutine[T](coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    # One lasting loop keeps the tools' clients usable between calls. A call made on that loop gets the next one.
    loop, context = background_loop(getattr(threading.current_thread(), "depth", 0) + 1), copy_context()
    if sniffio := sys.modules.get("sniffio"):  # anyio under trio has set this, and the task would inherit it
        context.run(sniffio.current_async_library_cvar.set, None)
    return context.run(asyncio.run_coroutine_threadsafe, coroutine, loop)


def background_loop(depth: int) -> asyncio.AbstractEventLoop:
    """A loop that runs for as long as the process. Work at one depth may block on any other."""
    return _start_loop(os.getpid(), depth)  # a forked child has no threads, so it starts its own


@cache
def _start_loop(process: int, depth: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=_run_loop, args=[loop], name="multiagent", daemon=True)
    thread.depth = depth  # type: ignore[attr-defined]
    thread.start()
    return loop


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio gives these to the task's waiter, and also raises them here. Every other caller needs the loop.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
