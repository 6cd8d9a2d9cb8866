"""Plan, execute and publish."""

from rowcall.engine.changes import Change
from rowcall.engine.progress import Progress
from rowcall.engine.publish import ERRORS, RESULTS, SUMMARY
from rowcall.engine.retry import Retry
from rowcall.engine.run import Run
from rowcall.engine.summary import Summary

__all__ = ["ERRORS", "RESULTS", "SUMMARY", "Change", "Progress", "Retry", "Run", "Summary"]
