"""The user's own functions: their names, loading them, and calling them within a deadline."""

from __future__ import annotations

import asyncio
import inspect
import math
import pkgutil
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from rowcall.errors import JobError, describe_exception

# A function, or its name as module:function.
Code = str | Callable[..., Any]

DEADLINE_S = 60.0
MOST_THREADS = 64
_NAME = r"\w+(\.\w+)*:(\w+|<lambda>)(\.(\w+|<lambda>|<locals>))*(\[.+\])?"


class CodeFailed(Exception):
    """The user's function raised, or overran its deadline. The message starts with a verb."""


def is_name(text: str) -> bool:
    """Whether `name_of` could have given this text. A run stores a lambda's name too."""
    return bool(re.fullmatch(_NAME, text))


def name_of(code: Code) -> str:
    if isinstance(code, str):
        return code
    if isinstance(code, partial):
        return name_of(code.func)
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}:{named.__qualname__}"


def load(code: Code) -> Callable[..., Any]:
    if not isinstance(code, str):
        return code
    try:
        found: Callable[..., Any] = pkgutil.resolve_name(code)
    except (Exception, SystemExit) as error:  # importing runs the module
        raise JobError(
            f"Cannot import {code}: {describe_exception(error)}. "
            "Put its module beside the job file, or on PYTHONPATH."
        ) from error
    if not callable(found):
        raise JobError(f"{code} is not a function.")
    return found


def require_arguments(function: Callable[..., Any], *names: str) -> None:
    try:
        inspect.signature(function).bind(*names)
    except TypeError:
        raise JobError(f"{name_of(function)} must take ({', '.join(names)}).") from None


def require_importable(code: Code) -> None:
    """Raise JobError unless another process would get this very function from its name."""
    if isinstance(code, str):
        return
    name = name_of(code)
    with suppress(JobError):
        if not name.startswith("__main__:") and load(name) is code:
            return
    raise JobError(
        f"Workers cannot import {name}. Define it at the top level of a module that they have, "
        "not in a script, a notebook or another function."
    )


class Caller:
    """Calls functions so that a slow or broken one holds up its own row only."""

    def __init__(self) -> None:
        self._threads = asyncio.Semaphore(MOST_THREADS)

    async def call(
        self, function: Callable[..., Any], *arguments: Any, timeout_s: float | None = DEADLINE_S
    ) -> Any:
        """The function's result. Raises CodeFailed."""
        if inspect.iscoroutinefunction(function):
            return await _guarded(partial(function, *arguments), timeout_s)
        async with self._threads:
            return await _guarded(partial(_in_thread, function, *arguments), timeout_s)


async def _in_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a daemon thread. One of asyncio's that hung would block the exit."""
    from anyio import CapacityLimiter, to_thread

    unlimited = CapacityLimiter(math.inf)  # so that no wait for a thread counts in a deadline
    return await to_thread.run_sync(function, *arguments, abandon_on_cancel=True, limiter=unlimited)


async def _guarded(start: Callable[[], Any], timeout_s: float | None) -> Any:
    deadline = asyncio.timeout(timeout_s)
    try:
        async with deadline:
            result = await start()
            return await result if inspect.isawaitable(result) else result
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # such as a panic in a Rust library, which is no Exception
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        if deadline.expired():
            raise CodeFailed(f"took longer than {timeout_s:g} s") from None
        raise CodeFailed(f"raised {describe_exception(error)}") from error


def storable(text: str, most_chars: int) -> str:
    """Text from the user's code, made short and valid Unicode."""
    return text[:most_chars].encode(errors="replace").decode()
