"""One worker process. Unlike `celery -A`, this imports nothing from the working directory."""

from rowcall_workers import app

app.worker_main(["--quiet", "worker"])
