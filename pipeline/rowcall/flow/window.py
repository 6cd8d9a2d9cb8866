"""How many requests one server should have in flight."""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

START = 4  # a server with one slot still answers these in time, at up to 30 s a row
CLEAR_S, QUEUED_S = 0.01, 0.03  # delays this short are the client's own noise
SHRINK = 0.67
CALM_REPLIES = 250  # after an overload, so that probing for more room wastes about 2%


class Round(NamedTuple):
    """Geometric means over the replies to one window size, which a long tail cannot sway."""

    load: float
    latency_s: float


class Window:
    """Grows while more requests in flight bring more answers, and no further.

    Latency near the best seen means that nothing queues, so the window grows. Higher latency may
    be a queue or only longer rows, and a trial tells which: a full server's latency follows the
    load up and down, while that of a server with room does not.
    """

    def __init__(self, most: int, timeout_s: float, *, told: bool = False) -> None:
        self.size = self._proven = self._before = float(min(START * (1 + told), most))
        self.latency_s = 0.0  # typical, and 0 until the first reply
        self.shared = False  # other processes load the same server
        self._most, self._timeout_s = most, timeout_s
        self._gain = 7.0 if told else 3.0
        self._best_s = math.inf
        self._last = Round(1.0, math.inf)
        self._step = 0  # the direction of the last change
        self._rest = self._calm = 0  # rounds before the next trial, replies before any growth
        self._try_down = True
        self._crowded: list[tuple[float, float]] = []
        self._ramp = (0.0, 0.0, 0.0)  # start time, start size, seconds for each further slot
        self._overload = Overload()
        self._begin(0.0)

    def wait_s(self, now: float, in_flight: int) -> float:
        if in_flight + 1 > self.size:
            self._filled = True
            return math.inf
        start, size, slot_s = self._ramp
        return max(start + (in_flight - size) * slot_s - now, 0.0)

    def answered(self, now: float, sent_at: float, load: int, in_flight: int) -> None:
        """Note a reply to a request that left as one of `load` in flight."""
        self._calm -= 1
        if sent_at < self._since:
            return
        log_latency = math.log(now - sent_at + 0.001)
        self._count = count = self._count + 1
        self._loads += math.log(load)
        self._latencies += log_latency
        self._squares += log_latency * log_latency
        if not self.latency_s:
            self.latency_s = now - sent_at + 0.001
        if count >= 3 and 2 * count >= in_flight:
            self._review(now, in_flight)

    def failed(self, now: float, sent_at: float, serial: int, in_flight: int, slow: bool) -> None:
        """Note a row's first failure. `in_flight` no longer counts its request."""
        crawling = slow and self.size <= 2 * START and self.latency_s > self._timeout_s / 4
        if self._overload.explains(now, sent_at, serial, self.size) or crawling:
            # What is still in flight is what the server has taken.
            self.size = max(min(self.size, in_flight), 1.0)
            self._gain, self._calm, self._step = 0.02, CALM_REPLIES, 0
            if slow:
                self._proven = self.size
            self._begin(now)

    def recover(self, now: float) -> None:
        """Undo most of what an outage did to the window."""
        if self.size < max(self._proven / 2, 2):
            self._ramp_to(now, 1.0, max(self._proven / 2, 2))
            self._gain, self._calm = 3.0, 0
        self._overload = Overload()
        self._begin(now)

    def scale(self, factor: float) -> None:
        self.size = min(max(self.size * factor, 1.0), self._most)

    def _begin(self, now: float) -> None:
        self._since, self._filled = now, False
        self._count, self._loads, self._latencies, self._squares = 0, 0.0, 0.0, 0.0

    def _review(self, now: float, in_flight: int) -> None:
        count = self._count
        mean = self._latencies / count
        variance = max(self._squares / count - mean * mean, 0.0)
        latency_s, doubt = math.exp(mean), math.exp(math.sqrt(variance / (count - 1)))
        clear = latency_s / doubt <= 1.3 * self._best_s + CLEAR_S
        if not clear and (count < 80 * min(variance, 3) or now - self._since < 0.1):
            return
        this = Round(math.exp(self._loads / count), latency_s)
        self._best_s = min(self._best_s, latency_s * doubt**2)
        self.latency_s, self._proven = latency_s, self.size
        step, self._step = self._step, 0
        if not self._filled and latency_s < self._timeout_s / 2:
            pass  # something else sets the pace, so the round says nothing of the window
        elif clear:
            self._crowded.clear()
            self._grow(now)
        elif self.shared:
            self._yield(now, in_flight)
        else:
            self._experiment(now, this, step, in_flight)
        self._last = this
        self._begin(now)

    @property
    def _queued(self) -> bool:
        return self.latency_s > 2 * self._best_s + QUEUED_S

    def _experiment(self, now: float, this: Round, step: int, in_flight: int) -> None:
        self._gain = min(self._gain, 1.0)
        if not step:
            self._rest -= 1
            if self._rest <= 0:
                down = self._try_down and self._queued
                self._try_down = not down
                self._shrink(in_flight) if down else self._grow(now)
            return
        # How much of the change in load came back as a change in latency: 1 on a full server.
        moved = step * max(step * math.log(this.load / self._last.load), 0.01)
        follows = math.log(this.latency_s / self._last.latency_s) / moved
        self._rest = 3
        if step > 0 and follows < 0.8:
            self._grow(now)
        elif step < 0 and follows > 0.8:
            if self._queued:
                self._shrink(in_flight)
        elif step < 0 or self._queued:
            self._ramp_to(now, self.size, self._before)

    def _yield(self, now: float, in_flight: int) -> None:
        """One process among many cannot move latency, but all see it rise and shrink together."""
        self._gain = min(self._gain, 0.5)
        if not self._queued:
            self._crowded.clear()
            return
        self._crowded.append((self.size, self.latency_s))
        size, latency_s = self._crowded[-min(len(self._crowded), 4)]
        if len(self._crowded) >= 4 and 0.8 < self.latency_s / latency_s < 1.25:
            self._best_s = self.latency_s  # no queue after all: the rows have become slower
            self._ramp_to(now, self.size, size)
            self._crowded.clear()
        else:
            del self._crowded[:-4]
            self._shrink(in_flight)

    def _grow(self, now: float) -> None:
        # Should the server be full, latency grows with the window, and must stay in time.
        headroom = self._timeout_s / self.latency_s
        if self._calm > 0 or headroom < 1.4 or not self._filled:
            return
        gain = min(self._gain, max(headroom / 2 - 1, 0.25))
        self._before, self._step = self.size, 1
        self._ramp_to(now, self.size, min(self.size + max(self.size * gain, 1), self._most))
        if self._gain < 1:
            self._gain = min(self._gain * 3, 1.0)

    def _shrink(self, in_flight: int) -> None:
        self._before, self._step = self.size, -1
        self.size = max(min(self.size, in_flight + 1) * SHRINK, min(self.size, 2.0))

    def _ramp_to(self, now: float, start: float, size: float) -> None:
        """Open new slots one by one, so that a hidden limit refuses a few and not all of them."""
        self.size = size
        self._ramp = (now, start, self.latency_s / 2 / max(size - start, 1))


class Overload:
    """Tells a server that is turning requests away from one that fails some at random.

    Refusals come in runs, by order of sending. This is a cumulative-sum test of whether recent
    failures lie closer together than their usual share would put them.
    """

    def __init__(self) -> None:
        self._usual = 0.2
        self._score = 0.0
        self._recent: deque[int] = deque(maxlen=8)
        self._alarm_at = -math.inf

    def explains(self, now: float, sent_at: float, serial: int, size: float) -> bool:
        gap = max(min((abs(serial - other) for other in self._recent), default=serial), 1)
        self._recent.append(serial)
        self._usual = self._usual * 0.99**gap + 0.01
        usual = min(max(self._usual, 0.03), 0.5)
        # Log-likelihood ratios against a server that refuses half of what it would have answered.
        self._score = max(self._score - (gap - 1) * math.log(2), 0.0)
        self._score += math.log((1 + usual) / 2 / usual)
        threshold = 5 + math.log(size)  # as many false alarms a round, whatever the window
        if self._score >= threshold:
            self._score, self._alarm_at = threshold, now
        return sent_at <= self._alarm_at
