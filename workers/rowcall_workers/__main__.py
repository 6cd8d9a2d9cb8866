"""One worker process. Unlike `celery -A`, this imports nothing from the working directory."""

from rowcall_workers import app

# Gossip grows with the square of the workers, and leaves a queue in Redis for each that dies.
app.worker_main(
    ["--quiet", "worker", "--without-gossip", "--without-mingle", "--without-heartbeat"]
)
