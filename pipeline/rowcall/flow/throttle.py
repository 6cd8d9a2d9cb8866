"""Pacing to a rate limit that shows itself only through 429s."""

from __future__ import annotations

import math

from rowcall.flow.quota import Pace

SLOWEST_PER_S = 0.1
EASE = 0.97  # the share of the estimate at which sending goes on after a refusal
SPAN = 12  # admitted requests that make a measurement
PROBE_EVERY = 50  # requests between refusals, once the estimate has settled


class Throttle:
    """Learns a request rate from refusals.

    The provider's bucket is empty at each 429, so the requests admitted between two of them,
    over the time between them, is its refill rate. Sending goes on just below that estimate and
    then speeds up, gently at first, until the next 429 shows where the limit is now. Refusals too
    close together to measure anything leave the estimate alone, and only make the pace dip.
    """

    def __init__(self, now: float, sent_at: float, serial: int, offered_per_s: float) -> None:
        self.per_s = max(offered_per_s, SLOWEST_PER_S)
        self._pace = Pace(self.per_s / 2, 0.0, now)
        self._measured_per_s = 0.0
        self._span_at, self._span_serial, self._span_refused = sent_at, serial, 0
        self._cut_at = self._sent_at = now
        self._sent = 0  # since the last cut
        self._patience_s, self._patience_requests = 0.5, SPAN

    def wait_s(self, now: float) -> float:
        return self._pace.wait_s(now, 1)

    def spend(self, now: float, latency_s: float) -> None:
        self._pace.spend(now, 1)
        self._sent += 1
        calm = min(self._sent / self._patience_requests, (now - self._cut_at) / self._patience_s)
        wanted = self.per_s * (EASE + 0.015 * (5 ** min(calm, 12) - 1))
        growth = 0.05 * self._sent
        if self._pace.per_s > 0.9 * self._measured_per_s:
            # Output tokens are charged late, so a refusal may trail its cause by a reply or two.
            growth = min(growth, (now - self._sent_at) / max(2 * latency_s, 1.0))
        self._pace.per_s = min(wanted, self._pace.per_s * (1 + growth))
        self._sent_at = now

    def excuse(self) -> None:
        """Count a refusal that says nothing about the rate."""
        self._span_refused += 1

    def refused(
        self, now: float, sent_at: float, serial: int, offered_per_s: float, hold_s: float
    ) -> None:
        admitted = max(serial - self._span_serial - self._span_refused - 1, 0)
        self._span_refused += 1
        span_s = sent_at - self._span_at
        measured = (admitted + 1) / span_s if span_s > 0 else math.inf
        pace = self._pace.per_s
        if sent_at < self._cut_at:  # it left at a pace that has been cut since
            if self._span_refused >= SPAN and 4 * measured < pace:
                self._set_pace(now, 4 * measured)
            return
        pace = min(pace, 2 * offered_per_s)
        if admitted >= SPAN and span_s >= 0.2:
            self._measure(admitted, span_s, pace, hold_s)
            self._span_at, self._span_serial, self._span_refused = sent_at, serial, 0
            self._set_pace(now, min(self.per_s * EASE, pace))
        else:
            self._set_pace(now, min(max(measured, 0.4 * pace), 0.8 * pace))
        self._cut_at, self._sent = now, 0

    def _measure(self, admitted: int, span_s: float, pace: float, hold_s: float) -> None:
        measured = estimate = (admitted + 1) / span_s
        if self._sent >= PROBE_EVERY and not 0.8 < measured / self.per_s < 1.03:
            # A shallow bucket overflows while we send too slowly, so the span measures too
            # little. If the bucket is deep, the next span will say so.
            estimate = max(measured, min(0.9 * pace, 2 * max(measured, self.per_s)))
        self.per_s = max(estimate, SLOWEST_PER_S)
        self._measured_per_s = measured
        # Probe sooner while the estimate is young, and later when a refusal idles everyone.
        self._patience_s = min(2 * span_s, max(3.0, 12 * hold_s), 120.0)
        self._patience_requests = min(3 * admitted, PROBE_EVERY)

    def _set_pace(self, now: float, per_s: float) -> None:
        # A spell in which nearly all is refused must not leave the job at a crawl.
        self._pace = Pace(max(per_s, self._measured_per_s / 100, SLOWEST_PER_S), 0.0, now)
