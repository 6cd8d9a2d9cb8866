"""Jobs on a cluster that they share."""

import base64
import json
import re
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import polars as pl
import pytest

from testbed import acts
from testbed.cluster import PASSWORD, Redis
from testbed.fake import KEY, Act, FakeProvider, answer
from testbed.job import ROWCALL
from testbed.rig import Rig
from tests.support.topics import TOPICS, TopicProvider


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, fork_servers):
    """Redis and `rowcall worker` with four processes."""
    with Rig(tmp_path_factory.mktemp("cluster"), fork_servers) as rig:
        redis = Redis(rig)
        worker = redis.worker(processes=4).ready()
        yield SimpleNamespace(redis=redis, worker=worker, flags=redis.flags)


@contextmanager
def overheard(redis):
    """Every command that Redis gets meanwhile."""
    commands, end = [], "ECHO that-is-all"

    def listen(monitor):
        while (command := monitor.next_command()["command"]) != end:
            commands.append(command)

    with redis.client.monitor() as monitor:
        listener = threading.Thread(target=listen, args=[monitor], daemon=True)
        listener.start()
        yield commands
        redis.client.execute_command(*end.split())
        listener.join()


def tasks_in(commands):
    """The queue and the message of each task."""
    pushes = (command for command in commands if command.startswith("LPUSH rowcall:rowcall "))
    return [command.split(" ", 2)[1:] for command in pushes]


def test_a_small_job_is_shared_by_all_and_ends_exactly_when_every_row_is_final(
    cluster, provider, job
):
    job.load(40)
    provider.script({0: Act(delay_seconds=1.5), 7: acts.REFUSED})
    job.run(*cluster.flags, exits=3)
    job.verify({7: "refusal"})
    assert set(provider.tries.values()) == {1}
    assert job.output.summary["run"]["ok"] == 39

    output = str(job.output.folder)
    shards = cluster.worker.logged("shard ended", job=output)
    assert len({entry["worker"] for entry in shards}) == 4
    (failure,) = cluster.worker.logged("row failed", job=output, row=7, kind="refusal")
    assert failure["shard"] in {entry["shard"] for entry in shards}

    files = [path.parent.name for path in job.output.folder.glob(".rowcall/*/*.parquet")]
    assert files == ["ledger"], "the shards' records make one segment, and nothing else stays"
    lasting = [key for key in cluster.redis.names() if cluster.redis.client.ttl(key) == -1]
    assert [key for key in lasting if "_kombu.binding" not in key] == ["rowcall:workers"]
    assert not cluster.redis.names("*journal*")

    provider.script({})
    job.retry(*cluster.flags)
    job.verify()
    assert provider.stats.requests == 41


def test_no_row_key_or_header_value_reaches_redis_a_file_or_a_log(cluster, provider, job):
    header = "header-secret-0123456789"
    job.edit(model={"extra_headers": {"X-Team": header}})
    job.load(job.rows.with_columns(text=pl.col("text") + "private words"))
    provider.script({3: Act(status=400, code=f"bad {KEY} {header}")})
    with overheard(cluster.redis) as commands:
        run = job.run(*cluster.flags, exits=3)
    assert {request.headers["x-team"] for request in provider.requests()} == {header}

    messages = [json.loads(message) for _, message in tasks_in(commands)]
    assert {message["content-type"] for message in messages} == {"application/json"}
    bodies = [base64.b64decode(message["body"]).decode() for message in messages]
    traffic = "".join([*commands, *bodies, cluster.worker.process.output])
    assert "RPUSH rowcall:journal:" in traffic
    assert "private words" not in traffic
    stored = [
        repr(pl.read_parquet(file).rows())
        if file.suffix == ".parquet"
        else file.read_text("latin-1")
        for file in job.output.folder.rglob("*")
        if file.is_file()
    ]
    for secret in (KEY, header, PASSWORD):
        assert secret not in "".join([traffic, run.output, *stored])


def test_a_second_delivery_of_a_shard_does_nothing(cluster, provider, job):
    with overheard(cluster.redis) as commands:
        run = provider.stall(job, *cluster.flags, after=0, waiting=4)
    assert tasks_in(commands)
    for queue, message in tasks_in(commands):
        cluster.redis.client.lpush(queue, message)
    run.until(
        lambda: cluster.redis.client.llen("rowcall:rowcall") <= 2, "the tasks to be taken again"
    )
    provider.release()
    run.exits(0)
    job.verify()
    assert provider.stats.requests == 20


def test_four_workers_and_two_jobs_keep_to_one_quota(rig, cluster):
    provider = rig.provider(rpm=6000, limit_headers=False, latency_seconds=0.05)
    jobs = [rig.job(provider, name) for name in "ab"]
    for number, job in enumerate(jobs):
        job.load(range(number * 300, (number + 1) * 300))
        job.edit(limits={"rpm": 6000})
    for job, run in [(job, job.start(*cluster.flags)) for job in jobs]:
        run.exits(0)
        job.verify()
    assert provider.stats.throttled <= 6


def test_a_cascade_of_packed_rows_sends_whole_packs_and_no_row_twice(cluster, job):
    packs = []

    def large(asked):
        prompt = asked.prompts[-1]
        packs.append(rows := [*map(int, re.findall(r"#(\d+)#", prompt))])
        answers = [*map(small.answer, rows)]
        if len(rows) == 1:
            return Act(json.dumps(answers[0]))
        items = zip(json.loads(prompt), answers, strict=True)
        return Act(json.dumps({"answers": [{"tag": i["tag"], "answer": a} for i, a in items]}))

    with TopicProvider(800) as small, FakeProvider() as vendor:
        vendor.script = large
        job.load(800)
        job.edit(
            model={"base_url": vendor.model()["base_url"]},
            schema=None,
            fields={"topic": list(TOPICS), "urgent": "boolean"},
            cascade={"model": small.model(name="small")},
            pack=20,
        )
        job.run(*cluster.flags)
    assert job.output.counts == (800, 0, 0)
    asked = [row for pack in packs for row in pack]
    assert len(set(asked)) == len(asked) < 500
    assert max(small.asked["small"].values()) == 1
    assert sum(len(pack) < 20 for pack in packs) <= 5, "only the last of each stage is short"
    answered = job.output.results.filter(pl.col("id").is_in(asked))
    assert answered.select("topic", "urgent").to_dicts() == [*map(small.answer, sorted(asked))]


def test_a_killed_coordinator_reattaches_and_pays_for_nothing_twice(cluster, provider, job):
    job.load(300)
    job.edit(limits={"concurrency": 12})
    provider.stall(job, *cluster.flags, after=100, waiting=4).kill()
    run = job.start(*cluster.flags)
    run.until_it_says("taking over")
    provider.release()
    run.exits(0)
    job.verify()
    assert (provider.stats.requests, provider.stats.peak_in_flight <= 12) == (300, True)


def test_a_job_whose_coordinator_died_is_finished_on_one_machine(cluster, provider, job):
    job.load(300)
    job.edit(limits={"concurrency": 12})
    run = provider.stall(job, *cluster.flags, after=100, waiting=4)
    run.kill()
    provider.release()
    run = job.start()
    run.until(lambda: run.exit_code is not None, "its end")
    if run.exit_code:  # the kill fell between a shard's file and its task, which only Redis knows
        assert "rowcall cancel JOB --broker URL" in run.said
        job.start(*cluster.flags, verb="cancel").exits(0)
        job.run()
    job.verify()
    assert provider.stats.requests == 300


def test_a_detached_run_shows_in_workers_and_is_cancelled(rig, cluster, provider, job):
    job.load(300)
    job.edit(limits={"concurrency": 8})
    provider.set(stall_after=50)
    try:
        assert "rowcall cancel" in job.run(*cluster.flags, "--detach").said
        listing = rig.start(ROWCALL, "workers", *cluster.flags).exits(0).stdout
        assert listing.count(": ready, rowcall ") == 4
        assert sum(map(int, re.findall(r"(\d+) requests in flight", listing))) > 0
    finally:
        provider.set(stall_after=None, latency_seconds=0.5)
        cancel = job.start(*cluster.flags, verb="cancel").exits(0)
    assert "Cancelled" in cancel.said
    assert job.output.summary["outcome"] == "interrupted"
    ok, _, pending = job.output.counts
    assert (ok, pending > 0) == (provider.stats.billed, True)


def test_a_budget_holds_across_workers_of_which_one_is_killed(cluster, provider, job):
    job.load(1000)
    job.edit(model={"max_tokens": 50}, budget={"tokens": 40_000}, limits={"concurrency": 8})
    lives = len(cluster.worker.logged("ready"))
    run = provider.stall(job, *cluster.flags, after=50, waiting=8)
    cluster.worker.kill_child()
    provider.release()
    assert "budget of 40,000 tokens is reached" in run.exits(4).said
    assert 20_000 < provider.stats.tokens <= 40_000
    cluster.worker.ready(lives + 1)


def test_workers_get_only_the_rows_that_keep_no_earlier_answer(cluster, provider, job):
    job.run(*cluster.flags)
    job.edit({"name": "newer"}, on_change="keep")
    job.load(22)
    job.run(*cluster.flags)
    job.retry("--where", "id = 0", *cluster.flags)
    job.verify()
    assert job.output.results.filter(_model="newer")["id"].to_list() == [0, 20, 21]
    assert sum(provider.tries.values()) == 23


def test_the_workers_answer_every_job_of_a_chain(cluster, rig, provider, job):
    second = rig.job(provider, "second")
    second.edit(input=str(job.file), where="label = 'bug'", schema=None, prompt="SAY {{ ref }}")
    second.run(*cluster.flags)
    wanted = [str(n) if answer(n)["label"] == "bug" else None for n in range(20)]
    assert second.output.results["answer"].to_list() == wanted
    for each in (job, second):
        assert cluster.worker.logged("shard ended", job=str(each.output.folder))
