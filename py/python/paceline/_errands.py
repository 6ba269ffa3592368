"""Awaiting a call that blocks on Redis. A loop's default executor may be full of other work."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from paceline._native import call_aside

Result = TypeVar("Result")


async def run(function: Callable[..., Result], *args: object) -> Result:
    """If it is cancelled before a thread is free, the call is not made."""
    future: Future[Result] = Future()

    def errand() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*args))
            except BaseException as error:
                future.set_exception(error)

    call_aside(errand)
    return await asyncio.wrap_future(future)
