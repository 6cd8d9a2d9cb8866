"""`python -m benchmarks.cluster`: what a cluster costs for each row, and so how far it can grow."""

import asyncio
import os
import platform
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click
import psutil

from rowcall.backends.cluster.broker import Broker
from rowcall.backends.cluster.coordinator.monitor import poll_s
from rowcall.backends.cluster.coordinator.pool import SHARD_S
from rowcall.backends.cluster.state import (
    VERSION,
    Assignment,
    ClusterState,
    ShardReport,
    Waiting,
    WorkerReport,
)
from rowcall.backends.cluster.worker.quota import QuotaShare
from rowcall.flow import Channel, Limits
from rowcall.providers import Model, connect
from testbed.cluster import Redis
from testbed.process import Process
from testbed.rig import Rig

WORKERS, WORKER_ROWS_PER_S, HUGE_ROWS = 100, 500, 100_000_000
IDLE_S = 10
BEATS_PER_S = 5 + 4 / SHARD_S  # a busy worker's, and those that tell of each shard


class Cost(NamedTuple):
    sending_s: float  # from the first request to the last reply
    command_cpu_s: float  # until then
    publishing_cpu_s: float  # after it
    worker_cpu_s: float
    redis_cpu_s: float
    redis_commands: float


def per_row(rig: Rig, redis: Redis, worker, rows: int, latency_s: float, *flags: str) -> Cost:
    """The difference between a small job and a large one, which leaves out starting up."""
    provider, costs = rig.provider(latency_seconds=latency_s, record=False), []

    def meters() -> list[float]:
        commands = redis.client.info("stats")["total_commands_processed"]
        return [sum(worker.children[0].cpu_times()[:2]), _cpu_s(redis), commands]

    for count in (rows // 10, rows + rows // 10):
        job = rig.job(provider, f"job-{provider.port}-{count}")
        job.load(count)
        provider.clear()
        before = meters()
        samples = _follow(job.start(*flags))
        spent = [after - then for after, then in zip(meters(), before, strict=True)]
        job.verify()
        stats, whole_s = provider.stats, samples[-1][1]
        sending_s = next((cpu_s for at, cpu_s in samples if at >= stats.last_reply_at), whole_s)
        seconds = stats.last_reply_at - stats.first_request_at
        costs.append([seconds, sending_s, whole_s - sending_s, *spent])
    return Cost(*((large - small) / rows for small, large in zip(*costs, strict=True)))


def _follow(run: Process) -> list[tuple[float, float]]:
    """The time and the command's CPU seconds so far, every few milliseconds until it ends."""
    samples, process = [], psutil.Process(run.pid)
    while run.exit_code is None:
        samples.append((time.time(), sum(process.cpu_times()[:2])))
        time.sleep(0.02)
    run.exits(0)
    return samples


def by_pool(rig: Rig, redis: Redis, rows: int) -> str:
    """Compare one process in rowcall's pool with one in prefork, which would restart by itself."""
    rates = []
    for pool in ("threads", "processes"):  # "prefork" itself would give way to the app's setting
        celery = (sys.executable, "-m", "celery", "-b", redis.url, "-A", "rowcall_workers")
        worker = rig.start(*celery, "worker", "-Q", pool, "-P", pool, "-c", 1)
        provider = rig.provider(latency_seconds=1.0, sigma=0.5, record=False)
        job = rig.job(provider, pool)
        job.load(rows)
        job.edit(limits={"concurrency": 1000})
        job.run(*redis.flags, "--queue", pool, "--wait-for-workers", 60)
        worker.kill()
        rates.append(rows / (provider.stats.last_reply_at - provider.stats.first_request_at))
    return (
        "With 1,000 requests in flight to a model that answers in about 1 s, one process sends "
        f"{rates[0]:,.0f} rows a second in rowcall's pool, and {rates[1]:,.0f} in Celery's prefork."
    )


def waiting(rig: Rig, redis: Redis) -> tuple[float, float]:
    """The share of a core that the coordinator and Redis use while no answer comes."""
    provider = rig.provider()
    job = rig.job(provider, "waiting")
    job.load(1)
    run = provider.stall(job, *redis.flags, after=0, waiting=1)
    process = psutil.Process(run.pid)
    own, theirs = sum(process.cpu_times()[:2]), _cpu_s(redis)
    time.sleep(IDLE_S)
    own, theirs = sum(process.cpu_times()[:2]) - own, _cpu_s(redis) - theirs
    provider.release()
    run.exits(0)
    return own / IDLE_S, theirs / IDLE_S


async def upkeep(redis: Redis) -> tuple[float, float]:
    """The share of a core that the coordinator and Redis need to keep in touch with WORKERS."""
    model = Model(provider="openai", name="sim", base_url="http://127.0.0.1:1/v1")  # never asked
    names = [f"worker-{number}" for number in range(WORKERS)]
    report = WorkerReport(version=VERSION, shards={f"run-{n}": ShardReport() for n in range(4)})
    roster = dict.fromkeys(names, Assignment(shards=set(report.shards), models="x" * 400))
    waiting = Waiting(queue="rowcall", shards={"run-1", "run-2"})
    async with Broker(redis.url).session() as client:
        state, channel = ClusterState(client), Channel(connect(model, timeout_s=1), Limits())
        shares = {name: QuotaShare(client, channel, model, "run", None) for name in names}

        async def beats() -> None:
            for name, share in shares.items():
                await state.post_report(name, report, ["run"])
                await share.renew(feeding=True, begun=0, done=0)

        async def cpu_s(step: Callable, times: int) -> tuple[float, float]:
            own, theirs = time.process_time(), _cpu_s(redis)
            for _ in range(times):
                await step()
            return (time.process_time() - own) / times, (_cpu_s(redis) - theirs) / times

        await beats()
        _, beats_s = await cpu_s(beats, 2)
        own_s, poll_redis_s = await cpu_s(lambda: state.post_roster("run", roster, waiting), 10)
        await channel.close()
    return own_s / poll_s(WORKERS), poll_redis_s / poll_s(WORKERS) + beats_s * BEATS_PER_S


def _cpu_s(redis: Redis) -> float:
    cpu = redis.client.info("cpu")
    return cpu["used_cpu_user"] + cpu["used_cpu_sys"]


def describe(local: Cost, fast: Cost, paced: Cost, shares: tuple[float, float]) -> str:
    coordinator = (1 - shares[0]) / paced.command_cpu_s
    redis = (1 - shares[1]) / paced.redis_cpu_s
    ceiling = min(coordinator, redis)
    lines = [
        f"| For each row | Local run | One worker | One worker at {WORKER_ROWS_PER_S} rows/s |",
        "|---|---:|---:|---:|",
        f"| Rows a second | {1 / local.sending_s:,.0f} | {1 / fast.sending_s:,.0f} "
        f"({local.sending_s / fast.sending_s:.0%}) | {1 / paced.sending_s:,.0f} |",
        f"| CPU of the process that sends | {local.command_cpu_s * 1e6:.0f} µs | "
        f"{fast.worker_cpu_s * 1e6:.0f} µs | {paced.worker_cpu_s * 1e6:.0f} µs |",
        f"| CPU of the coordinator, while rows are sent | | {fast.command_cpu_s * 1e6:.1f} µs | "
        f"{paced.command_cpu_s * 1e6:.1f} µs |",
        f"| CPU of Redis | | {fast.redis_cpu_s * 1e6:.1f} µs | {paced.redis_cpu_s * 1e6:.1f} µs |",
        f"| Redis commands | | {fast.redis_commands:.3f} | {paced.redis_commands:.3f} |",
        "",
        f"Keeping in touch with {WORKERS} workers takes {shares[0]:.0%} of the coordinator's core "
        f"and {shares[1]:.0%} of Redis's. What is left allows the coordinator {coordinator:,.0f} "
        f"rows a second and Redis {redis:,.0f}, so {HUGE_ROWS:,} rows take at least "
        f"{HUGE_ROWS / ceiling / 60:.0f} minutes to send, and then "
        f"{HUGE_ROWS * fast.publishing_cpu_s / 60:.0f} minutes of CPU to publish. "
        f"Measured on {os.cpu_count()} cores, "
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}.",
    ]
    return "\n".join(lines)


@click.command()
@click.option("--rows", default=100_000, show_default=True)
def main(rows: int) -> None:
    """Measure a local run and a cluster of one worker."""
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        redis = Redis(rig)
        worker = redis.worker().ready()
        local = per_row(rig, redis, worker, rows, 0.02)
        fast = per_row(rig, redis, worker, rows, 0.02, *redis.flags)
        pace = ("--set", f"limits.rpm={WORKER_ROWS_PER_S * 60}", "--set", "limits.concurrency=1000")
        paced = per_row(rig, redis, worker, rows // 3, 1.0, *redis.flags, *pace)
        # What goes by time and not by rows is counted once, and not for each of the workers.
        own, theirs = waiting(rig, redis)
        paced = paced._replace(
            command_cpu_s=paced.command_cpu_s - own * paced.sending_s,
            redis_cpu_s=paced.redis_cpu_s - theirs * paced.sending_s,
        )
        own_upkeep, their_upkeep = asyncio.run(upkeep(redis))
        text = describe(local, fast, paced, (own + own_upkeep, theirs + their_upkeep))
        text += "\n\n" + by_pool(rig, redis, rows // 5)
    click.echo(text)


if __name__ == "__main__":
    main()
