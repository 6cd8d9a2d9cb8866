"""A call's events as they happen, for a `for` loop or an `async for` loop."""

from __future__ import annotations

import asyncio
import queue
from collections.abc import AsyncIterator, Callable, Iterator

from rowcall.api.answer import Answer, Event
from rowcall.api.blocking import Background
from rowcall.api.call import Call
from rowcall.api.errors import Cancelled
from rowcall.errors import JobError

_WAKE_S = 0.1


class Stream:
    """Nothing is sent until it is iterated. Leaving the loop early ends the request."""

    def __init__(self, call: Call, on_answer: Callable[[Call], None]) -> None:
        self._call, self._on_answer = call, on_answer
        self._stop: Callable[[], object] | None = None
        self._cancelled = False

    def cancel(self) -> None:
        """End the request, from any thread. The loop then raises `Cancelled`."""
        self._cancelled = True
        if self._stop:
            self._stop()

    def __iter__(self) -> Iterator[Event]:
        self._require_fresh()
        events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        running = Background(self._run(events.put))
        self._stop = running.cancel
        try:
            while not self._cancelled:
                try:
                    event = events.get(timeout=_WAKE_S)
                except queue.Empty:
                    continue
                if event is None:
                    break
                yield event
            yield self._conclude(running.result)
        finally:
            running.cancel()

    async def __aiter__(self) -> AsyncIterator[Event]:
        self._require_fresh()
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        running = asyncio.create_task(self._call.run(events.put_nowait))
        running.add_done_callback(lambda _: events.put_nowait(None))
        self._stop = lambda: (
            running.done() or running.get_loop().call_soon_threadsafe(running.cancel)
        )
        try:
            while (event := await events.get()) and not self._cancelled:
                yield event
            yield self._conclude(running.result)
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    async def _run(self, emit: Callable[[Event | None], None]) -> Answer:
        try:
            return await self._call.run(emit)
        finally:
            emit(None)

    def _require_fresh(self) -> None:
        if self._cancelled:
            raise Cancelled(self._call.partial())
        if self._stop:
            raise JobError("A stream can be read only once. Call `stream` again to ask again.")

    def _conclude(self, result: Callable[[], Answer]) -> Answer:
        """The agent remembers a turn only here, once its reader has seen it to the end."""
        if self._cancelled:
            raise Cancelled(self._call.partial())
        answer = result()
        self._on_answer(self._call)
        return answer
