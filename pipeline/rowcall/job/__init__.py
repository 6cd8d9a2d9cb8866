"""The job and its file."""

from rowcall.job.file import JobFile
from rowcall.job.job import Job, digest
from rowcall.job.template import Template, cells

__all__ = ["Job", "JobFile", "Template", "cells", "digest"]
