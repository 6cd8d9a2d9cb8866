"""The job and its file."""

from rowcall.job.cascade import Cascade
from rowcall.job.digest import digest, settings_hash
from rowcall.job.file import JobFile, job_at
from rowcall.job.job import Job
from rowcall.job.probabilities import ProbabilitySettings
from rowcall.job.sections import DEFAULT_MAX_SIDE, Attach, Budget, Schedule
from rowcall.job.split import Split
from rowcall.job.template import Frame, Template

__all__ = [
    "DEFAULT_MAX_SIDE",
    "Attach",
    "Budget",
    "Cascade",
    "Frame",
    "Job",
    "JobFile",
    "ProbabilitySettings",
    "Schedule",
    "Split",
    "Template",
    "digest",
    "job_at",
    "settings_hash",
]
