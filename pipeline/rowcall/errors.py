"""Everything that can go wrong, in one tree.

RowcallError
├── JobError       the job or its input is wrong, and nothing was sent
├── Paused         the job cannot go on for now, and the same command resumes it
└── Failure        one request or one row went wrong, and the job goes on
    └── Throttled  the provider asked us to slow down, which costs the row nothing
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from enum import StrEnum
from typing import NamedTuple


class RowcallError(Exception):
    """The root. A message names the cause and, where there is one, the remedy."""


class JobError(RowcallError):
    """The job or its input is wrong. `place` is the path of keys to the setting at fault."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place = place


class Paused(RowcallError):
    """No row can be answered until someone acts: a bad key, spent credit, a full disk."""


class Kind(StrEnum):
    """Why a row failed, as the error table spells it."""

    SERVER = "server"
    TRANSPORT = "transport"
    TIMEOUT = "timeout"
    INVALID = "invalid"
    TRUNCATED = "truncated"
    REFUSAL = "refusal"
    REJECTED = "rejected"
    INPUT = "input"
    CRASH = "crash"

    @property
    def transient(self) -> bool:
        """Whether the same request may well succeed later."""
        return self in (Kind.SERVER, Kind.TRANSPORT, Kind.TIMEOUT)


class Issue(NamedTuple):
    """One way in which an answer breaks its schema."""

    path: str
    keyword: str
    message: str


class Failure(RowcallError):
    """One request or one row went wrong. The message holds no secret."""

    def __init__(
        self,
        kind: Kind,
        message: str,
        *,
        status: int | None = None,
        retry_after_s: float | None = None,
        issues: Sequence[Issue] = (),
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.retry_after_s = retry_after_s
        self.issues = issues


class Throttled(Failure):
    """The provider refused a request for now, because of a rate limit."""

    def __init__(self, message: str, *, retry_after_s: float | None = None) -> None:
        super().__init__(Kind.SERVER, message, status=429, retry_after_s=retry_after_s)


@contextmanager
def within(*place: str | int) -> Iterator[None]:
    """Say which setting holds the one that a JobError is about."""
    try:
        yield
    except JobError as error:
        error.place = (*place, *error.place)
        raise


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a misspelt word: the nearest known one, or else all of them."""
    by_folded = {name.casefold(): name for name in known}
    if nearest := get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    return f"Choose from: {', '.join(by_folded.values())}."
