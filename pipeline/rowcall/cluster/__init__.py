"""Run a job on Celery workers. Redis and Celery are imported only by the modules that use them."""

from rowcall.cluster.crews import crew_for

__all__ = ["crew_for"]
