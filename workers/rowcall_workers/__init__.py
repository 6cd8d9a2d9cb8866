"""The Celery app: `celery -A rowcall_workers worker`, or more simply `rowcall worker`."""

from rowcall_workers.tasks import app

__all__ = ["app"]
