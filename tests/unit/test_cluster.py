"""The cluster's decisions, which need no server."""

import asyncio
import zlib
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from rowcall.backends.cluster.broker import Broker
from rowcall.backends.cluster.coordinator.backlog import Backlog
from rowcall.backends.cluster.files import SHARD_NAME, ShardFiles
from rowcall.backends.cluster.task import PROTOCOL, ShardTask
from rowcall.backends.cluster.worker.lock import SharedLock
from rowcall.backends.cluster.worker.permissions import WorkerPermissions
from rowcall.backends.cluster.worker.quota import (
    QuotaClaim,
    pooled_limits,
    rate_shares,
    slot_shares,
)
from rowcall.engine.row import Row
from rowcall.errors import JobError
from rowcall.job import Job
from rowcall.job.sections import Schedule
from rowcall.storage import CodeDigest, Ledger, Location, Record

quick = settings(derandomize=True, max_examples=50, deadline=None)


@quick
@given(st.integers(1, 200), st.integers(1, 64), st.data())
def test_only_the_row_that_kills_workers_is_failed(count, shard_rows, data):
    rows = [Row(f"{number:032x}", number, "text") for number in range(count)]
    poison, backlog = data.draw(st.sampled_from(rows)), Backlog()
    backlog.extend(rows)
    finished, blamed, deaths = [], [], 0
    while backlog:
        shard = backlog.take(shard_rows)
        if poison not in shard.rows:
            finished += shard.rows
            continue
        deaths += 1
        blamed += filter(None, [backlog.after_death(shard, alone=shard.alone)])
    assert blamed == [poison]
    assert sorted(finished + blamed) == rows
    assert (deaths <= 8, backlog.size) == (True, 0)


def test_a_suspect_has_its_worker_to_itself():
    events = []

    async def visit(lock, name):
        async with lock.acquire(alone=name == "S"):
            events.append(name)
            await asyncio.sleep(0)
            events.append(name)

    async def all_at_once(lock):
        await asyncio.gather(*(visit(lock, name) for name in "abSc"))

    asyncio.run(all_at_once(SharedLock()))
    assert "".join(events) == "ababSScc"


claims = st.dictionaries(
    st.text("abcdef", min_size=1),
    st.builds(
        QuotaClaim,
        run=st.sampled_from("xyz"),
        rate=st.floats(0, 1e4),
        feeding=st.booleans(),
        limited=st.booleans(),
        rows=st.integers(0, 100),
    ),
    min_size=1,
)


@quick
@given(claims, st.integers(1, 50), st.integers(0, 9))
def test_shares_add_up_to_the_quota_and_nobody_starves(claims, concurrency, turn):
    assert sum(rate_shares(claims).values()) == pytest.approx(1)
    assert min(rate_shares(claims).values()) > 0
    for claim in claims.values():
        claim.concurrency = concurrency
    granted = slot_shares(claims, turn)
    assert sum(granted.values()) == min(concurrency, sum(c.rows for c in claims.values()))
    assert all(granted[name] <= claim.rows for name, claim in claims.items())


def test_one_who_has_run_out_of_rows_leaves_its_share_to_the_others_at_once():
    ended, busy = (
        QuotaClaim(run="x", rate=50, feeding=False),
        QuotaClaim(run="x", rate=50, limited=True),
    )
    assert rate_shares({"ended": ended, "busy": busy})["busy"] > 0.9


def test_limits_found_by_trial_are_added_up():
    found = pooled_limits(
        {name: QuotaClaim(run="x", found={"slots": 4, "unknown": 1}) for name in "ab"}
    )
    assert (found.slots, found.requests_per_s) == (8, 0)


def test_sealed_shards_reach_the_ledger_as_one_segment(tmp_path):
    ledger = Ledger(Location(str(tmp_path)))
    files = ShardFiles(ledger)
    for number in range(5):
        files.seal(f"run-{number}", [Record(f"{number:032x}", "ok", number).line()])
    files.move_to_ledger()
    files.move_to_ledger()
    assert len(ledger.segments()) == 1
    assert sum(map(len, ledger.read())) == 5


def test_a_shards_name_cannot_be_a_path():
    assert SHARD_NAME.fullmatch("20270102T030405-0123456789ab-7")
    assert not SHARD_NAME.fullmatch("../ledger/run-7")


@pytest.mark.parametrize(
    ("variable", "base_url", "pairs", "allowed"),
    [
        ("OPENAI_API_KEY", "https://api.openai.com/v1", [], True),
        ("OPENAI_API_KEY", "https://llm.example/v1", [], False),
        ("OPENAI_API_KEY", "http://127.0.0.1:8000/v1", [], False),
        ("MY_API_KEY", "http://127.0.0.1:8000/v1", [], True),
        ("MY_API_KEY", "https://llm.example/v1", [], False),
        ("MY_API_KEY", "https://llm.example/v1", ["MY_API_KEY=LLM.example"], True),
        ("MY_API_KEY", "https://llm.example:8/v1", ["MY_API_KEY=llm.example:9"], False),
        ("HOME", "http://127.0.0.1:8000/v1", [], False),
    ],
)
def test_a_variable_goes_only_to_a_host_that_it_is_paired_with(variable, base_url, pairs, allowed):
    model = {"provider": "openai", "name": "m", "base_url": base_url, "api_key_env": variable}
    job = Job(input="in", output="out", prompt="{{ text }}", model=model)
    if allowed:
        assert WorkerPermissions(pairs).check(job) is None
    else:
        with pytest.raises(JobError, match=f"--allow-key {variable}="):
            WorkerPermissions(pairs).check(job)


def test_a_keyring_entry_goes_nowhere_until_it_is_paired():
    model = {"name": "m", "base_url": "http://127.0.0.1:8000/v1", "keyring_service": "MY_API_KEY"}
    job = Job(input="in", output="out", prompt="{{ text }}", model=model)
    with pytest.raises(JobError, match=r"--allow-key keyring:MY_API_KEY=127\.0\.0\.1"):
        WorkerPermissions().check(job)
    WorkerPermissions(["keyring:MY_API_KEY=127.0.0.1"]).check(job)


@pytest.mark.parametrize(
    "url",
    [
        "localhost:6379",
        "amqp://:hunter2@host",
        "redis://:hunter2@host:port/0",
        "redis://:hunter2@host/0?colour=red",
        "rediss://:hunter2@host/0?ssl_cert_reqs=none",
        "rediss://:hunter2@host/0?ssl_check_hostname=false",
    ],
)
def test_a_wrong_or_insecure_broker_is_refused_without_showing_its_password(url):
    with pytest.raises(JobError) as refusal:
        Broker(url)
    assert "hunter2" not in str(refusal.value)


def ticks(schedule, start, count):
    moment, found = datetime.fromisoformat(start).replace(tzinfo=UTC), []
    for _ in range(count):
        moment = Schedule.model_validate(schedule).tick_after(moment)
        found.append(moment.strftime("%m-%d %H:%M"))
    return found


def test_a_nightly_tick_comes_once_on_the_nights_that_the_clocks_change():
    nightly = {"cron": "30 2 * * *", "timezone": "Europe/Berlin"}
    assert ticks(nightly, "2027-03-27T12:00", 2) == ["03-28 01:00", "03-29 00:30"]
    assert ticks(nightly, "2027-10-30T12:00", 2) == ["10-31 00:30", "11-01 01:30"]
    assert ticks(nightly, "2027-10-31T01:10", 1) == ["11-01 01:30"]


def test_a_day_and_a_weekday_mean_either_as_in_cron():
    assert ticks("0 0 5 * mon", "2027-01-01T00:00", 2) == ["01-04 00:00", "01-05 00:00"]


@pytest.mark.parametrize(
    "schedule", ["nightly", "0 0 30 2 *", {"cron": "0 3 * * *", "timezone": "../Berlin"}]
)
def test_a_schedule_that_cannot_be_kept_is_refused_with_an_example(schedule):
    with pytest.raises(ValidationError, match="Write"):
        Schedule.model_validate(schedule)


def test_the_protocol_changes_with_the_columns_that_travel():
    """If this fails, workers of the last version would misread them: raise PROTOCOL."""
    travelling = repr([ShardTask._fields, Row._fields, Record._fields, CodeDigest._fields])
    assert (PROTOCOL, zlib.crc32(travelling.encode())) == (4, 819873567)
