"""Everything that can go wrong, in one tree.

RowcallError
├── JobError       the job or its input is wrong, and nothing was sent
├── Paused         the job cannot go on for now, and the same command resumes it
├── Terminated     SIGTERM ended the command before it had written its results
└── Failure        one request or one row went wrong, and the job goes on
    └── Throttled  the provider asked us to slow down, which costs the row nothing
        └── NoCapacity  the flex tier is full, which may last for hours
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from enum import StrEnum
from typing import Any, NamedTuple

_MOST_CHOICES = 50
_MESSAGE_CHARS = 1_000
_URL = re.compile(r"(?<=://)(?:[^\s/]*@)?([^\s?'\"]*)(?:\?[^\s'\"]*)?")  # login, place, query


class ReasonCode(StrEnum):
    """Why a command did not finish, as a word for programs. A word never changes its meaning."""

    BUDGET = "budget"
    CREDIT = "credit"
    KEY = "key"
    MODEL = "model"
    REJECTED = "rejected"
    OUTAGE = "outage"
    QUOTA = "quota"
    BATCH_PENDING = "batch_pending"
    FAILED_ROWS = "failed_rows"
    NO_WORKERS = "no_workers"
    UNFIT_WORKERS = "unfit_workers"
    BROKER_DOWN = "broker_down"
    BROKER_UNUSABLE = "broker_unusable"
    HELD = "held"
    STORAGE = "storage"
    OPEN_FILES = "open_files"
    USAGE = "usage"
    BAD_JOB = "bad_job"
    BAD_INPUT = "bad_input"
    INPUT_CHANGED = "input_changed"
    CONSENT = "consent"
    INTERRUPTED = "interrupted"
    OTHER = "other"

    @classmethod
    def _missing_(cls, value: object) -> ReasonCode:
        return cls.OTHER  # a word from a newer release, in a summary or a worker's report

    @property
    def retryable(self) -> bool:
        """Whether the same command may succeed with nothing changed, as a rule."""
        return self in _RETRYABLE


_RETRYABLE = {
    ReasonCode.OUTAGE,
    ReasonCode.QUOTA,
    ReasonCode.BATCH_PENDING,
    ReasonCode.NO_WORKERS,
    ReasonCode.BROKER_DOWN,
    ReasonCode.HELD,
    ReasonCode.INPUT_CHANGED,
    ReasonCode.INTERRUPTED,
}


class RowcallError(Exception):
    """The base of rowcall's errors. A message names the cause and any remedy.

    Attributes:
        reason_code: The cause as a stable word, such as "budget", "key" or "outage".
        retryable: Whether the same call may succeed later with nothing changed.
    """

    outcome = "refused"  # of a run that it ends

    def __init__(
        self,
        message: str,
        reason_code: ReasonCode = ReasonCode.OTHER,
        *,
        retryable: bool | None = None,
    ) -> None:
        """Give `retryable` only where this case is an exception to its code's rule."""
        super().__init__(message)
        self.reason_code = reason_code
        self.retryable = reason_code.retryable if retryable is None else retryable

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls `__init__` with the message alone. A process pool that cannot rebuild
        # a child's error waits for it for ever.
        return type(self).__new__, (type(self), *self.args), vars(self)


class JobError(RowcallError):
    """The job or its input is wrong. `place` is the path of keys to the setting at fault."""

    def __init__(
        self,
        message: str,
        *place: str | int,
        reason_code: ReasonCode | None = None,
        retryable: bool | None = None,
    ) -> None:
        by_place = ReasonCode.BAD_INPUT if place == ("input",) else ReasonCode.BAD_JOB
        super().__init__(message, reason_code or by_place, retryable=retryable)
        self.place = place

    def reworded(self, message: str) -> JobError:
        """The same error, with a message that already says where the setting is."""
        return JobError(message, reason_code=self.reason_code, retryable=self.retryable)


class Paused(RowcallError):
    """No row can be answered until someone acts: a bad key, spent credit, a full disk."""

    outcome = "paused"

    @staticmethod
    def because_of(error: RowcallError, message: str) -> Paused:
        """A pause that has the same reason as `error`, in other words."""
        return Paused(message, error.reason_code, retryable=error.retryable)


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


class Terminated(RowcallError):
    """A run was cut off. Threads may still be at its work, so the process must exit at once."""

    outcome = "interrupted"

    def __init__(self) -> None:
        super().__init__("Stopped before the results were written.", ReasonCode.INTERRUPTED)


class Failure(RowcallError):
    """One request or one row went wrong. The message holds no secret.

    `category` is a provider's own word for a refusal. `limit` names the setting whose limit ended
    the conversation before an answer passed.
    """

    def __init__(
        self,
        kind: Kind,
        message: str,
        *,
        status: int | None = None,
        retry_after_s: float | None = None,
        issues: Sequence[Issue] = (),
        category: str | None = None,
        limit: str | None = None,
    ) -> None:
        super().__init__(message, ReasonCode.FAILED_ROWS, retryable=kind.transient)
        self.kind = kind
        self.status = status
        self.retry_after_s = retry_after_s
        self.issues = issues
        self.category = category
        self.limit = limit


class Throttled(Failure):
    """The provider refused a request for now, because of a rate limit."""

    def __init__(self, message: str, *, retry_after_s: float | None = None) -> None:
        super().__init__(Kind.SERVER, message, status=429, retry_after_s=retry_after_s)


class NoCapacity(Throttled):
    """The flex tier has no room for now. That is neither an outage nor ever a row's fault.

    A rate limit can look the same. With `names_limit`, the error's words suggest one.
    """

    def __init__(
        self, message: str, *, retry_after_s: float | None = None, names_limit: bool = False
    ) -> None:
        super().__init__(message, retry_after_s=retry_after_s)
        self.names_limit = names_limit


@contextmanager
def within(*place: str | int) -> Iterator[None]:
    """Say which setting holds the one that a JobError is about."""
    try:
        yield
    except JobError as error:
        error.place = (*place, *error.place)
        raise


def crashed(what: str) -> Failure:
    """The failure of a row on which the user's own code went wrong."""
    return Failure(Kind.CRASH, f"{what}. Mend it, then retry the rows of kind crash.")


def describe_exception(error: BaseException) -> str:
    """An exception from the user's code, as short text for a model or a table.

    HTTP clients quote the URL, key and all, so a URL loses its login and its query.
    """
    said = _URL.sub(r"\1", f"{type(error).__name__}: {error}").rstrip(": .")
    return said[:_MESSAGE_CHARS].encode(errors="replace").decode()


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known word that a misspelt one most likely stands for, if any is close."""
    by_folded = {name.casefold(): name for name in known}
    matches = get_close_matches(word.casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a misspelt word: the nearest known one, or else a list of them."""
    names = list(dict.fromkeys(known))
    if meant := nearest(word, names):
        return f"Did you mean '{meant}'?"
    more = f", and {len(names) - _MOST_CHOICES:,} more" if len(names) > _MOST_CHOICES else ""
    return f"Choose from: {', '.join(names[:_MOST_CHOICES])}{more}."


def require_columns(names: Iterable[str], known: Sequence[str], setting: str) -> None:
    """Raise JobError, about `setting`, for the first name that is not a column of the input."""
    columns = set(known)
    for name in names:
        if name not in columns:
            raise JobError(f"The input has no column '{name}'. {suggest(name, known)}", setting)
