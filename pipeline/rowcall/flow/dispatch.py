"""Which replica takes the next request, and when. Nothing here waits or reads a clock."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from rowcall.errors import Failure, Paused, Throttled
from rowcall.flow.limits import Limits
from rowcall.flow.quota import Quota
from rowcall.flow.replica import Flight, Replica, wait_for
from rowcall.flow.replica import Wait as Wait
from rowcall.flow.throttle import Throttle
from rowcall.flow.window import Window
from rowcall.providers.exchange import Endpoint, Reply, Request

POOLING = 0.1  # how far one call to `share` moves a process towards its fair part


class Found(NamedTuple):
    """What a process has found by trial. A cluster adds these up, field by field."""

    slots: float
    requests_per_s: float  # 0 until a rate has been learnt from bare 429s
    fraction: float  # the share of the provider that this rate stands for


class Dispatcher:
    def __init__(self, endpoints: Sequence[Endpoint], limits: Limits, most_slots: int) -> None:
        self._most = self._slots = min(limits.concurrency or most_slots, most_slots)
        self.replicas = []
        for endpoint in endpoints:
            roomy = limits.concurrency is not None or endpoint.address.startswith("https:")
            window = Window(self._most, limits.timeout, eager=roomy)
            self.replicas.append(Replica(endpoint, window, alone=len(endpoints) == 1))
        self.in_flight = 0
        self._fraction = 1.0
        self.waiting_for: Wait = "server"
        self._outage_s = limits.outage
        self._told = Quota(
            {
                "requests": limits.rpm,
                "tokens": limits.tpm,
                "input_tokens": limits.input_tpm,
                "output_tokens": limits.output_tpm,
            }
        )

    def launch(
        self, now: float, request: Request, failed_on: Replica | None
    ) -> Flight | Failure | float:
        """Take a slot and quota for the request, or say why never, or for how many seconds not."""
        if self.in_flight >= self._slots:
            self.waiting_for = "server"
            return math.inf
        soonest_s: float | None = None
        oversized = None
        for replica in self.replicas if len(self.replicas) == 1 else self._by_preference(failed_on):
            guess, cost = 0, None
            if self._told.limits or replica.quota.limits:
                guess = replica.endpoint.estimate(request)
                cost = replica.tariff.estimate(guess)
            wait_s, reason = replica.wait(now, cost)
            if cost is not None:
                least = replica.tariff.least(guess)
                if refusal := self._told.refusal(least) or replica.quota.refusal(least):
                    oversized = refusal
                    continue
                if self._told.limits and (told := self._told.wait(now, cost))[0] > wait_s:
                    wait_s, reason = told[0], wait_for(told[1])
            if not wait_s:
                self.in_flight += 1
                flight = replica.launch(now, request, cost, first=failed_on is None)
                if cost is not None:
                    flight.guess = guess
                    self._told.spend(now, cost)
                    if replica.window.starting:
                        rates = (
                            quota.requests_per_s(cost) for quota in (self._told, replica.quota)
                        )
                        replica.window.allowed_per_s = min(filter(None, rates), default=0.0)
                return flight
            if soonest_s is None or self.waiting_for == "outage":
                self.waiting_for = reason
            soonest_s = wait_s if soonest_s is None else min(soonest_s, wait_s)
        return oversized or math.inf if soonest_s is None else soonest_s

    def _by_preference(self, avoid: Replica | None) -> list[Replica]:
        """The emptiest first. A retry keeps off failing replicas while another is well."""
        replicas = self.replicas
        if avoid is not None:
            well = [
                replica
                for replica in replicas
                if not replica.health.down and not (replica is avoid and replica.health.spell)
            ]
            replicas = well or replicas
        return sorted(replicas, key=lambda replica: replica.in_flight / replica.window.size)

    def release(self, flight: Flight) -> None:
        self.in_flight -= 1
        flight.replica.release(flight)

    def settle(self, flight: Flight, outcome: Reply | Failure) -> None:
        """Replace a request's estimated tokens with those that it was charged."""
        if flight.cost is None:
            return
        if isinstance(outcome, Reply):
            actual = flight.replica.tariff.settle(flight.guess, outcome.usage)
        elif isinstance(outcome, Throttled):
            return  # some providers charge for these, and the bucket is empty in any case
        else:
            actual = {**flight.cost, "output_tokens": 0.0}
        self._told.settle(flight.cost, actual)
        flight.replica.quota.settle(flight.cost, actual)

    @property
    def suspect(self) -> bool:
        return all(replica.health.suspect for replica in self.replicas)

    def patience_s(self, now: float) -> float:
        """The seconds until it is time to pause, should no replica answer by then."""
        latest = -math.inf
        for replica in self.replicas:
            spell = replica.health.spell if replica.health.suspect else replica.refusing
            if spell is None:
                return math.inf
            latest = max(latest, spell.since)
        return latest + self._outage_s - now

    def reason_to_pause(self, now: float) -> Paused | None:
        absent = all(replica.health.down and not replica.reached for replica in self.replicas)
        if not absent and self.patience_s(now) > 0:
            return None
        addresses = ", ".join(replica.endpoint.address for replica in self.replicas)
        replica = self.replicas[0]
        spell = replica.health.spell if replica.health.suspect else replica.refusing
        assert spell is not None
        if absent:
            return Paused(
                f"Nothing answers at {addresses}. Start the server, or correct model.base_url. "
                f"The error was: {spell.cause}"
            )
        return Paused(
            f"No answer from {addresses} for {self._outage_s:g} s (limits.outage). Run again when "
            f"the provider has recovered. The error was: {spell.cause}"
        )

    @property
    def found(self) -> Found:
        per_s = sum(throttle.per_s for throttle in self._throttles())
        slots = sum(replica.window.size for replica in self.replicas)
        return Found(slots, per_s, self._fraction if per_s else 0.0)

    def share(self, now: float, fraction: float, slots: int | None, pooled: Found | None) -> None:
        self._fraction = fraction
        self._slots = self._most if slots is None else min(slots, self._most)
        self._told.share(now, fraction)
        for replica in self.replicas:
            replica.quota.share(now, fraction)
            replica.window.shared = replica.strays.shared = fraction < 1
        if pooled is None or not fraction:
            return
        own = self.found
        for replica in self.replicas:
            replica.window.scale(1 + POOLING * (fraction * pooled.slots / own.slots - 1))
        if pooled.fraction:
            fair_per_s = pooled.requests_per_s * fraction / pooled.fraction
            for throttle in self._throttles():
                throttle.per_s *= 1 + POOLING * (fair_per_s / own.requests_per_s - 1)

    def _throttles(self) -> list[Throttle]:
        return [r.throttle for r in self.replicas if r.throttle and r.throttle.settled]
