"""Add the shard task to a Celery app, and give each process of its workers a node."""

from __future__ import annotations

import logging
import os
import threading
import time
from typing import Any
from urllib.parse import urlencode

from celery import Celery, Task, signals
from celery.concurrency import get_implementation, prefork, thread
from kombu import Queue

from rowcall.backends.cluster.broker import Broker
from rowcall.backends.cluster.options import check_queue
from rowcall.backends.cluster.task import KEY_PREFIX, PROTOCOL, SHARD_TASK, ShardTask
from rowcall.backends.cluster.worker.node import WorkerNode
from rowcall.backends.cluster.worker.permissions import WorkerPermissions
from rowcall.backends.cluster.worker.supervisor import worker_name
from rowcall.errors import JobError
from rowcall_workers.metrics import serve_metrics
from rowcall_workers.pool import MAX_TASKS, ShardPool
from rowcall_workers.runtime import Runtime
from rowcall_workers.settings import WorkerSettings

log = logging.getLogger("rowcall.worker")
_PUT_BACK_S = 0.25  # in which this worker leaves the task to others
_POOL_ADVICE = "Give rowcall's queue a worker of its own, with -P threads and -Q."
_NEVER_S = 365 * 24 * 3600  # Celery takes None or 0 to mean the app's own time limit
# These replace the defaults that a user's app has for its own tasks.
_TASK_OPTIONS: dict[str, Any] = {
    "acks_late": False,  # or Celery would deliver a shard again while it is taken over
    "time_limit": _NEVER_S,  # a process that is killed loses its requests in flight
    "soft_time_limit": _NEVER_S,
    "rate_limit": 0,
    "max_retries": None,
    "serializer": "json",  # for a task that is put back, which any worker may take
    "ignore_result": True,
}


class Registration:
    """rowcall's part in one Celery app. It starts nothing until a worker of that app does."""

    def __init__(self, app: Celery, settings: WorkerSettings) -> None:
        check_queue(settings.queue)
        self._app, self._settings = app, settings
        self._permissions = WorkerPermissions(settings.allow_key, code=settings.allow_code)
        self._runtimes: dict[int, Runtime] = {}  # by process, since a pool may fork
        self._pid = os.getpid()
        self._lock = threading.Lock()

        @app.task(name=SHARD_TASK, bind=True, shared=False, **_TASK_OPTIONS)
        def shard(task: Task[..., Any], /, **arguments: Any) -> dict[str, Any]:
            return self._run(task, arguments)

        for signal, handler in (
            (signals.celeryd_init, self._add_queue),
            (signals.worker_init, self._initialise),
            (signals.worker_ready, self._start),
            (signals.worker_shutting_down, self._drain),
            (signals.worker_shutdown, self._finish),
            (signals.worker_process_shutdown, self._finish),
        ):
            signal.connect(handler, weak=False, dispatch_uid=f"rowcall-{id(self)}")

    def _run(self, task: Task[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
        """Work on a shard, and return what became of its rows, for Celery's tools to show."""
        report = None
        if arguments.get("protocol") == PROTOCOL:
            report = self._runtime().take(ShardTask(**arguments))
        if report is None:
            retry = task.retry(countdown=0, throw=False)
            time.sleep(_PUT_BACK_S)
            raise retry
        counts = {"sent": report.taken, "ok": report.tally.ok, "failed": report.tally.failed}
        return counts | ({"unfit": report.unfit} if report.unfit else {})

    def _add_queue(self, instance: Any, **_: Any) -> None:
        """Add rowcall's queue to an app that lacks the key prefix, with that in its name."""
        if instance.app is self._app and not self._prefix():
            queue, name = self._settings.queue, KEY_PREFIX + self._settings.queue
            self._app.amqp.queues.select_add(Queue(name, routing_key=name, alias=queue))

    def _initialise(self, sender: Any, **_: Any) -> None:
        if sender.app is not self._app:
            return
        try:
            self._prepare(sender)
        except JobError as error:
            raise SystemExit(f"rowcall: {error}") from None  # Celery would only log any other

    def _prepare(self, worker: Any) -> None:
        """Check a worker. One of threads that serves only rowcall gets the pool for shards."""
        if self._prefix() not in ("", KEY_PREFIX):
            raise JobError(
                "This app's global_keyprefix hides rowcall's queue. Use `rowcall worker` instead."
            )
        if not self._queues():
            return
        self._broker()
        if not {"json", "application/json"} & set(self._app.conf.accept_content):
            raise JobError('Shards are sent as JSON. Add "json" to this app\'s accept_content.')
        pool = get_implementation(worker.pool_cls)
        if pool.is_green:
            raise JobError(f"Shards cannot run on gevent or eventlet. {_POOL_ADVICE}")
        if pool is thread.TaskPool and len(self._queues()) == len(
            self._app.amqp.queues.consume_from
        ):
            worker.pool_cls, worker.concurrency = ShardPool, MAX_TASKS
            self._app.conf.update(
                worker_disable_prefetch=True, worker_enable_prefetch_count_reduction=False
            )
        else:
            log.warning(f"In this worker, shards are sent more slowly. {_POOL_ADVICE}")
        if self._settings.metrics and not issubclass(pool, prefork.TaskPool):
            # Now, so that the health check answers while Celery waits for Redis.
            serve_metrics(self._runtime().node, self._settings.metrics)

    def _start(self, sender: Any, **_: Any) -> None:
        # The processes of a forking pool each start their own node, with their first shard.
        if sender.app is not self._app or isinstance(sender.pool, prefork.TaskPool):
            return
        if self._queues():
            runtime = self._runtime()
            if isinstance(sender.pool, ShardPool):
                sender.pool.runtime = runtime
            runtime.start()

    def _drain(self, **_: Any) -> None:
        if runtime := self._runtimes.get(os.getpid()):
            runtime.drain()

    def _finish(self, **_: Any) -> None:
        if runtime := self._runtimes.get(os.getpid()):
            runtime.finish()

    def _runtime(self) -> Runtime:
        with self._lock:
            if os.getpid() not in self._runtimes:
                # A forked process must not report under its parent's name.
                named = self._settings.name if os.getpid() == self._pid else None
                name = named or worker_name()
                node = WorkerNode(name, self._broker(), self._permissions, self._queues)
                self._runtimes[os.getpid()] = Runtime(node, self._settings.parent)
            return self._runtimes[os.getpid()]

    def _broker(self) -> Broker:
        if self._settings.broker:
            return Broker(self._settings.broker)
        url = str(self._app.conf.broker_read_url)
        if not url.startswith(("redis", "sentinel")):
            raise JobError("This app's broker must be Redis. Use `rowcall worker` instead.")
        if master := self._app.conf.broker_transport_options.get("master_name"):
            url += "?" + urlencode({"master_name": master})
        return Broker(url)

    def _prefix(self) -> str:
        return str(self._app.conf.broker_transport_options.get("global_keyprefix", ""))

    def _queues(self) -> list[str]:
        """The queues from which this worker takes shards, by the names that runs use."""
        keys = (self._prefix() + q.name for q in list(self._app.amqp.queues.consume_from.values()))
        return [key.removeprefix(KEY_PREFIX) for key in keys if key.startswith(KEY_PREFIX)]
