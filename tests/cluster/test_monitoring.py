"""What an operator sees of a worker: its metrics, its health check and its log."""

import re

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from testbed import CHECKOUT, acts
from testbed.fake import Act
from testbed.rig import free_port

BLOCKS_THE_LOOP = """
import pathlib, time

async def check(answer, row):
    while pathlib.Path("block").exists():
        time.sleep(0.05)
"""


class Watched:
    """A worker with `--metrics`. Every scrape also checks that no counter has gone down."""

    def __init__(self, redis, *flags):
        self._port, self._counters = free_port(), {}
        self.worker = redis.worker("--metrics", self._port, *flags).ready()
        self.until(lambda: self.health() == 200)

    def _get(self, path):
        return httpx.get(f"http://127.0.0.1:{self._port}{path}", trust_env=False, timeout=30)

    def health(self):
        try:
            return self._get("/healthz").status_code
        except httpx.ConnectError:
            return None

    def samples(self):
        families = text_string_to_metric_families(self._get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        counters = {(s.name, str(s.labels)): s.value for s in samples if s.name.endswith("_total")}
        assert all(counters[series] >= value for series, value in self._counters.items())
        self._counters = counters
        return samples

    def value(self, name, job=None, **labels):
        wanted = labels | ({"job": str(job.output.folder)} if job else {})
        return sum(
            sample.value
            for sample in self.samples()
            if sample.name == f"rowcall_{name}" and wanted.items() <= sample.labels.items()
        )

    def until(self, holds):
        self.worker.process.until(holds, "the worker to show it")


@pytest.fixture
def watched(redis):
    return Watched(redis)


def test_counts_move_within_a_shard_and_end_at_each_jobs_own_totals(
    rig, redis, watched, provider, job
):
    job.edit(model={"price": {"input": 1, "output": 2}}, limits={"concurrency": 1})
    run = provider.stall(job, *redis.flags, after=1)
    watched.until(lambda: watched.value("rows_total", job, status="ok") == 1)
    assert watched.value("cost_usd_total", job) > 0
    assert not watched.worker.logged("shard ended")
    provider.release()
    run.exits(0)

    other = rig.job(provider, "other")
    other.load(10)
    other.edit(limits={"timeout": 1})
    provider.clear()
    provider.script(
        {
            1: [acts.SERVER_ERROR, acts.RIGHT],
            2: [Act(status=429, code="rate_limit_exceeded"), acts.RIGHT],
            3: [acts.HANGS, acts.RIGHT],
            4: [acts.RESETS, acts.RIGHT],
            5: acts.REFUSED,
        }
    )
    other.run(*redis.flags, exits=3)

    statuses = {
        sample.labels["status"]: sample.value
        for sample in watched.samples()
        if sample.name == "rowcall_requests_total"
        and sample.labels["job"] == str(other.output.folder)
    }
    assert statuses == {"200": 10, "500": 1, "429": 1, "timeout": 1, "transport": 1}
    assert watched.value("throttled_total", other) == 1
    assert watched.value("outages_total") == watched.value("pauses_total") == 0
    for each in (job, other):
        spent = each.output.summary["run"]
        for status in ("ok", "failed"):
            assert watched.value("rows_total", each, status=status) == spent[status]
        for kind in ("input", "output"):
            assert watched.value("tokens_total", each, kind=kind) == spent[f"{kind}_tokens"]
        assert watched.value("cost_usd_total", each) == pytest.approx(spent["cost"] or 0)


def test_an_outage_shows_while_it_lasts_and_is_logged_once_at_each_end(
    redis, watched, provider, job
):
    job.load(200)
    provider.set(everyone=Act(status=503, text="cannot serve: private words"))
    run = job.start(*redis.flags)
    watched.until(lambda: watched.value("servers_down", job) == 1)
    assert watched.value("requests_total", job, status="503") >= 20
    provider.set(everyone=acts.RIGHT)
    run.exits(0)
    assert (watched.value("servers_down", job), watched.value("outages_total", job)) == (0, 1)
    facts = {"level": "WARNING", "job": str(job.output.folder), "reason": "503"}
    for message in ("outage began", "outage ended"):
        assert len(watched.worker.logged(message, **facts)) == 1
    assert "private words" not in watched.worker.process.output


def test_a_pause_is_counted_and_logged_once_with_its_reason(redis, watched, provider, job):
    job.edit(fallback=job.settings["model"] | {"name": "other"})
    provider.set(everyone=Act(status=401, code="invalid_api_key", text="no: private words"))
    assert "private words" in job.run(*redis.flags, exits=4).said
    assert watched.value("requests_total", job, status="401") > 0

    provider.process.kill()
    job.run(*redis.flags, exits=4)
    assert watched.value("requests_total", job, status="unreachable") > 0
    watched.until(lambda: watched.value("servers_down", job) == 0)

    pauses = watched.worker.logged("job paused", level="ERROR", job=str(job.output.folder))
    reasons = [entry["reason"] for entry in pauses]
    assert reasons == ["key", job.output.summary["reason_code"]]
    for reason in reasons:
        assert watched.value("pauses_total", job, reason=reason) == 1
    assert "private words" not in watched.worker.process.output

    rules = (CHECKOUT / "configs/prometheus/alerts.yml").read_text()
    manual, _ = (CHECKOUT / "configs/prometheus/README.md").read_text().split("## A job's metrics")
    served = {sample.name for sample in watched.samples() if sample.name.startswith("rowcall_")}
    assert set(re.findall(r"rowcall_\w+", rules)) <= served
    assert set(re.findall(r"rowcall_\w+", manual)) == served


def test_a_worker_that_lacks_the_key_counts_the_shard_that_it_refused(redis, watched, job):
    job.edit(model={"api_key_env": "ABSENT_API_KEY"})
    job.run(*redis.flags, "--wait-for-workers", 2, exits=4)
    assert watched.value("shards_refused_total", job) >= 1


def test_a_worker_is_healthy_while_it_drains_and_while_redis_is_away(redis, watched, provider, job):
    assert watched.value("redis_up") == 1
    redis.kill()
    watched.until(lambda: watched.value("redis_up") == 0)
    assert watched.health() == 200
    redis.start()
    watched.until(lambda: watched.value("redis_up") == 1)

    run = provider.stall(job, *redis.flags, after=0)
    watched.worker.drain()
    run.until_it_says("waiting for a worker")
    assert watched.health() == 200


def test_a_worker_is_unhealthy_while_its_event_loop_is_stuck(rig, redis, job):
    (rig.folder / "rules.py").write_text(BLOCKS_THE_LOOP)
    (rig.folder / "block").touch()
    job.edit(validators=["rules:check"])
    watched = Watched(redis, "--allow-code")
    job.start(*redis.flags)
    watched.until(lambda: watched.health() == 503)
    (rig.folder / "block").unlink()
    watched.until(lambda: watched.health() == 200)
