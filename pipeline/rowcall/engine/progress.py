"""How far a run has come."""

from __future__ import annotations

from dataclasses import dataclass, field

from rowcall.providers import Usage


@dataclass(slots=True)
class Tally:
    """The work of one run, as it is done."""

    ok: int = 0
    failed: int = 0
    usage: Usage = field(default_factory=Usage)

    def add(self, other: Tally) -> None:
        self.ok += other.ok
        self.failed += other.failed
        self.usage.add(other.usage)


@dataclass(frozen=True, slots=True)
class Progress:
    rows: int  # in the input
    skipped: int  # found so far that need no request
    tally: Tally
    activity: str  # what the run is doing or waiting for, in a few words

    @property
    def settled(self) -> int:
        return self.skipped + self.tally.ok + self.tally.failed
