"""The conditions under which every tool labels the same table."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self


@dataclass(frozen=True)
class Scenario:
    rows: int
    provider: dict[str, Any]  # the fake provider's settings
    mode: Literal["fast", "patient", "limited", "resumable"]  # see peers/task.py
    concurrency: int  # for the other tools; rowcall finds its own unless it is `killed`
    cap_seconds: float  # for one process
    killed: bool = False  # with SIGKILL, halfway, and then run again
    watched: bool = False  # memory is sampled, which takes CPU from the tool

    def tiny(self) -> Self:
        """Enough to show that a tool works, and too little to measure it."""
        return replace(self, rows=600)


SCENARIOS = {
    "overhead": Scenario(20_000, {"latency_seconds": 0.02}, "fast", 256, cap_seconds=100),
    "quota": Scenario(
        2_000, {"latency_seconds": 0.3, "sigma": 0.5, "rpm": 6_000}, "limited", 64, cap_seconds=45
    ),
    "faults": Scenario(
        3_000,
        {"latency_seconds": 0.2, "sigma": 0.8, "faults": 0.05},
        "patient",
        256,
        cap_seconds=40,
    ),
    "crash": Scenario(
        3_000, {"latency_seconds": 0.05, "sigma": 0.3}, "resumable", 64, cap_seconds=40, killed=True
    ),
    "scale": Scenario(
        1_000_000, {"latency_seconds": 0.02}, "fast", 256, cap_seconds=30, watched=True
    ),
}
