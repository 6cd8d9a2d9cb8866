"""Whole jobs, timed from the first request to the last answer, with the ramp-up included.

python -m tests.simulation.jobs    prints the figures for each family
"""

import math
from dataclasses import dataclass, field
from random import Random

from rowcall.providers.exchange import Accounting
from tests.simulation.shapes import Figures, table
from tests.simulation.virtual import Behaviour, Job, Row, Server, simulate


@dataclass
class Trial:
    behaviour: Behaviour
    rows: int
    ideal_s: float
    spread: float = 0.0
    limits: dict = field(default_factory=dict)


def metered(rpm, latency_s=0.3, bucket_s=2, *, source="headers", meter="requests"):
    """A bucket's worth of rows and 38 s more. At best they take that, and one slow reply."""
    cost = 1 if meter == "requests" else 220
    behaviour = Behaviour(
        latency_s,
        per_minute={meter: rpm * cost},
        bucket_s=bucket_s,
        headers=source == "headers",
        retry_after=source == "headers",
        accounting=Accounting("used", 4000),
    )
    rows = int(rpm / 60 * (38 + bucket_s))
    ideal_s = rows * 60 / rpm - bucket_s + latency_s * math.e
    return Trial(behaviour, rows, ideal_s, 0.5, {"rpm": rpm} if source == "told" else {})


def slotted(slots, latency_s=0.2, queue=None, **limits):
    behaviour = Behaviour(latency_s, slots=slots, queue=slots // 2 if queue is None else queue)
    return Trial(behaviour, 150 * slots, 150 * latency_s, limits=limits)


TRIALS = {
    "whole job, headers": [
        metered(300, 1, 1),
        metered(60, 1, 60),
        metered(1200, 1, 10),
        metered(6000),
        metered(6000, 0.3, 0.5),
        metered(6000, 1),
        metered(2700, meter="tokens"),
    ],
    "whole job, bare 429s": [metered(rpm, source="bare") for rpm in (600, 1500, 6000)],
    "whole job, short queue": [slotted(slots) for slots in (2, 4, 8, 32, 64)],
    "whole job, endless queue": [slotted(2, 0.1, math.inf, timeout=3)],
}


def measure(trial, seed=0):
    random = Random(seed)
    rows = [Row(n, slowness=random.lognormvariate(0, trial.spread)) for n in range(trial.rows)]
    server = Server(trial.behaviour, trial.limits.get("timeout", 120), seed)
    job = simulate(Job([server], rows, **trial.limits))
    return Figures(
        use=trial.ideal_s / (server.answered[-1] - server.sent[0]),
        waste=1 - len(job.ok) / len(server.sent),
        lost=len(rows) - len(job.ok),
        fairness=1.0,
    )


if __name__ == "__main__":
    figures = {
        name: [measure(trial, seed) for trial in trials for seed in range(3)]
        for name, trials in TRIALS.items()
    }
    print(*table(figures), sep="\n")
