"""Plan, execute and publish."""

from rowcall.engine.changes import Change
from rowcall.engine.crew import Crew, LocalCrew, unwritable
from rowcall.engine.execute import Executor, collect_garbage_rarely
from rowcall.engine.plan import Row
from rowcall.engine.presence import cancel, posted_progress
from rowcall.engine.progress import Progress, Tally
from rowcall.engine.publish import ERRORS, RESULTS, SUMMARY
from rowcall.engine.retry import Retry
from rowcall.engine.run import Run
from rowcall.engine.summary import Summary

__all__ = [
    "ERRORS",
    "RESULTS",
    "SUMMARY",
    "Change",
    "Crew",
    "Executor",
    "LocalCrew",
    "Progress",
    "Retry",
    "Row",
    "Run",
    "Summary",
    "Tally",
    "cancel",
    "collect_garbage_rarely",
    "posted_progress",
    "unwritable",
]
