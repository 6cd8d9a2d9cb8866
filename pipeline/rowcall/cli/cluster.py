"""The commands for workers: worker and workers."""

from __future__ import annotations

import os
import re
import shlex
import socket
from typing import TYPE_CHECKING

import click

from rowcall.backends.cluster.options import QUEUE_VARIABLE, check_queue
from rowcall.cli import options
from rowcall.errors import JobError
from rowcall.report.terminal import one_line, say

if TYPE_CHECKING:
    from rowcall.backends.cluster.broker import Broker
    from rowcall.backends.cluster.state import WorkerReport


@click.command(
    epilog="\b\nExample:\n  rowcall worker --broker redis://localhost:6379/0 --processes 0"
)
@options.required_broker
@options.queue
@click.option(
    "--processes",
    type=click.IntRange(0),
    default=1,
    metavar="N",
    help="How many to run: 1 by default, or 0 for one a core.",
)
@click.option(
    "--allow-key",
    "allowed",
    multiple=True,
    envvar="ROWCALL_ALLOW_KEY",
    metavar="NAME=HOST",
    help="Let jobs send this variable, or file:PATH, to this host. Repeatable.",
)
@click.option(
    "--metrics",
    envvar="ROWCALL_METRICS",
    metavar="[HOST:]PORT",
    help="Serve Prometheus metrics, by default on loopback. Further processes take the next ports.",
)
@options.allow_code
def worker(
    broker: str,
    queue: str,
    processes: int,
    allowed: tuple[str, ...],
    metrics: str | None,
    allow_code: bool,
) -> None:
    """Work on the jobs that are run with this broker.

    SIGTERM or Ctrl-C drains the worker: it keeps the requests in flight, and then exits.
    """
    import asyncio

    from rowcall.backends.cluster.broker import Broker
    from rowcall.backends.cluster.worker.permissions import (
        ALLOW_VARIABLE,
        CODE_VARIABLE,
        WorkerPermissions,
    )
    from rowcall.backends.cluster.worker.supervisor import METRICS_VARIABLE, Supervisor
    from rowcall.logs import log_as_json

    WorkerPermissions(allowed)  # refuses a wrong pair before any process starts
    settings = {
        QUEUE_VARIABLE: check_queue(queue),
        ALLOW_VARIABLE: " ".join(allowed),
        CODE_VARIABLE: str(allow_code),
    }
    environments = [
        settings | {METRICS_VARIABLE: _free_address(metrics, number)}
        for number in range(processes or os.cpu_count() or 1)
    ]
    supervisor = Supervisor(Broker(broker), environments)
    log_as_json()
    asyncio.run(supervisor.run())


def _free_address(first: str | None, offset: int) -> str:
    if not first:
        return ""
    if not (found := re.fullmatch(r"(?:(.+):)?(\d{1,5})", first)):
        raise JobError(f"--metrics {first}: Write it as 9100, or as 0.0.0.0:9100.")
    host, port = found[1] or "127.0.0.1", int(found[2]) + offset
    try:
        socket.create_server((host, port)).close()
    except (OSError, OverflowError) as error:
        raise JobError(
            f"Cannot serve metrics on {host}:{port} ({error}). Choose another."
        ) from error
    return f"{host}:{port}"


@click.command(epilog="\b\nExample:\n  rowcall workers --broker redis://localhost:6379/0")
@options.required_broker
@click.option("--here", is_flag=True, help="Only this machine's, and exit 1 if none is ready.")
def workers(broker: str, here: bool) -> None:
    """List the workers that are alive."""
    import asyncio

    from rowcall.backends.cluster.broker import Broker

    reports = asyncio.run(_reports(Broker(broker)))
    alive = {
        name: report
        for name, report in sorted(reports.items())
        if report.state != "gone" and (not here or name.rpartition("-")[0] == socket.gethostname())
    }
    for name, report in alive.items():
        facts = f"{len(report.shards)} shards, {report.in_flight} requests in flight"
        facts += f", queue {' and '.join(report.queues)}"
        click.echo(one_line(f"{name}: {report.state}, rowcall {report.version}, {facts}", 200))
    if not alive:
        address = shlex.quote(str(Broker(broker)))
        say(f"No worker is alive. Start one: rowcall worker --broker {address}")
    if here and not any(report.state == "ready" for report in alive.values()):
        raise SystemExit(1)


async def _reports(broker: Broker) -> dict[str, WorkerReport]:
    from rowcall.backends.cluster.connection.checks import require_usable
    from rowcall.backends.cluster.state import ClusterState

    async with broker.session() as redis:
        await require_usable(redis)
        return await ClusterState(redis).reports()
