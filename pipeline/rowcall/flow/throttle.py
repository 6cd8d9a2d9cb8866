"""Pacing to a rate limit that shows itself only through 429s."""

from __future__ import annotations

import math

from rowcall.flow.quota import Pace

SLOWEST_PER_S = 1 / 30
EASE = 0.97  # the share of the estimate at which sending goes on after a refusal
SPAN = 8  # admitted requests that make a measurement worth closing
PROBE_EVERY = 80  # requests between refusals, once the estimate has settled


class Throttle:
    """Learns a request rate from refusals.

    The provider's bucket is empty at each 429, so the requests admitted between two of them,
    over the time between them, is its refill rate. Sending goes on just below that estimate and
    then speeds up, gently at first, until the next 429 shows where the limit is now.
    """

    def __init__(self, now: float, serial: int, offered_per_s: float) -> None:
        self.per_s = max(offered_per_s, SLOWEST_PER_S)
        self._pace = Pace(self.per_s, 0.0, now)
        self._floor_per_s = SLOWEST_PER_S
        self._span_at, self._span_serial, self._span_refused = now, serial, 0
        self._cut_at, self._sent = now, 0
        self._patience_s, self._patience_requests = 0.5, float(SPAN)

    def wait_s(self, now: float) -> float:
        return self._pace.wait_s(now, 1)

    def spend(self, now: float) -> None:
        self._pace.spend(now, 1)
        self._sent += 1
        calm = min(self._sent / self._patience_requests, (now - self._cut_at) / self._patience_s)
        self._pace.per_s = self.per_s * (EASE + (1 - EASE) * (3 ** min(calm, 15) - 1))

    def excuse(self) -> None:
        """Count a refusal that says nothing about the rate."""
        self._span_refused += 1

    def refused(
        self, now: float, sent_at: float, serial: int, offered_per_s: float, hold_s: float
    ) -> None:
        admitted = max(serial - self._span_serial - self._span_refused - 1, 0)
        self._span_refused += 1
        if sent_at < self._cut_at:  # it left at a pace that has been cut since
            return
        span_s = sent_at - self._span_at
        pace = min(self._pace.per_s, 2 * offered_per_s)
        measured = (admitted + 1) / span_s if span_s > 0 else math.inf
        # A span in which the limit rose, or the bucket overflowed, measures too little.
        least = pace * (0.85 if measured > 1.15 * self.per_s else 0.5)
        self.per_s = max(min(measured, pace * 0.99), least, self._floor_per_s)
        if admitted >= PROBE_EVERY:
            # A spell in which nearly all is refused must not leave the job at a crawl.
            self._floor_per_s = max(self.per_s / 200, SLOWEST_PER_S)
        if admitted >= SPAN:
            self._span_at, self._span_serial, self._span_refused = sent_at, serial, 0
        # Probe sooner while the estimate is young, and later when a refusal idles everyone.
        longest_s = min(max(3.0, 25 * hold_s), 120.0)
        self._patience_s = min(max(2 * (now - self._cut_at), 0.5), longest_s)
        self._patience_requests = min(max(3 * self._sent, SPAN), PROBE_EVERY)
        self._cut_at, self._sent = now, 0
        self._pace = Pace(self.per_s * EASE, 0.0, now)
