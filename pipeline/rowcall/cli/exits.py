"""Exit codes."""

from enum import IntEnum


class Exit(IntEnum):
    FINISHED = 0
    WRONG_JOB = 2
    FAILED = 3
    PAUSED = 4
    INTERRUPTED = 130  # as for any signal, 128 plus its number
