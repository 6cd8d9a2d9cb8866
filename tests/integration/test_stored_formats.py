"""An output folder of any release opens whole, and none of its answers is bought again."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import rowcall
from testbed.cluster import Redis
from testbed.fake import FakeProvider, answer
from testbed.job import ROWCALL, Output
from tests.support.topics import TopicProvider
from tests.support.traces import holding

STORED = Path(__file__).resolve().parents[1] / "stored"


class Stored:
    """A copy of a stored job, pointed at the test's own servers."""

    def __init__(self, rig, name, base_url, redis_port=2):
        self._rig, self.folder = rig, rig.folder / name
        shutil.copytree(STORED / name, self.folder)
        for file in [*self.folder.rglob("*.json"), self.folder / "job.yaml"]:
            text = file.read_text().replace('"/job/', f'"{self.folder}/')
            text = text.replace("http://127.0.0.1:1/v1", base_url)
            file.write_text(text.replace("127.0.0.1:2/", f"127.0.0.1:{redis_port}/"))
        self.output = Output(self.folder / "output")
        self.paid = set(self.read("paid"))

    def read(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def run(self, *flags, verb="run", exits=0):
        return self._rig.start(ROWCALL, verb, self.folder / "job.yaml", *flags).exits(exits)

    def verify(self, rows):
        results = self.output.results
        assert self.output.counts == (rows, 0, 0)
        assert results.select("label", "ref").to_dicts() == [answer(n) for n in range(rows)]

    def rerun_changes_nothing(self):
        """Also after the commands that read the ledger, and the one that rewrites it."""
        before = self.output.results
        for verb in ("status", "errors", "report"):
            self.run(verb=verb)
        self.run()
        self.run("--unused", "--yes", verb="clean")
        self.run()
        assert self.output.results.select(before.columns).equals(before)


@pytest.mark.filterwarnings("ignore::rowcall.FailedRows")
def test_segments_and_a_leftover_journal_give_every_row(tmp_path):
    shutil.copytree(STORED / "format-1", tmp_path, dirs_exist_ok=True)
    results = rowcall.run(tmp_path / "job.yaml", progress=False)  # its model's address is dead
    assert results.answers == [answer(1), answer(2), answer(2), None, answer(4)]
    assert results.errors["kind"].to_list() == ["refusal"]
    assert results.table["_cost"].min() > 0
    assert results.summary.run.ok + results.summary.run.failed == 0


def test_accumulated_rows_stay_and_the_next_night_sends_only_its_own(rig, provider):
    stored = Stored(rig, "accumulated", provider.base_url())
    stored.rerun_changes_nothing()
    (stored.folder / "rows.csv").write_text("id,text,stars\n20,Ticket #20#,4.5\n")
    stored.run()
    stored.verify(21)
    assert provider.tries == {20: 1}


def test_a_paused_budget_remembers_what_it_spent(rig, provider):
    stored = Stored(rig, "paused-budget", provider.base_url())
    assert "913 tokens spent" in stored.run(exits=4).said
    assert not provider.tries
    stored.run("--set", "budget.tokens=100000")
    stored.verify(60)
    assert provider.tries == dict.fromkeys(set(range(60)) - stored.paid, 1)


def test_the_trial_of_pack_sizes_is_not_held_again(rig, provider):
    stored = Stored(rig, "pack-trial", provider.base_url())
    stored.rerun_changes_nothing()
    stored.verify(500)
    assert stored.output.summary["packing"]["size"] == 50
    assert not provider.tries


def test_a_cascade_keeps_its_cheap_answers_and_its_embeddings(rig):
    with TopicProvider(1300) as server:
        stored = Stored(rig, "cascade", server.model(name="large")["base_url"])
        stored.rerun_changes_nothing()
        assert not any(server.asked.values())
        before = stored.output.results
        with (stored.folder / "rows.csv").open("a") as rows:
            rows.writelines(f"{n},Ticket #{n}#\n" for n in range(1000, 1300))
        stored.run()
    assert stored.output.counts == (1300, 0, 0)
    assert stored.output.results.head(1000).equals(before)
    assert min(server.asked["large"] | server.asked["embedder"]) >= 1000


def test_batches_that_are_out_are_collected(rig):
    with FakeProvider() as fake:
        stored = Stored(rig, "batch-out", fake.base_url())
        for batch in stored.read("provider"):
            fake.add("openai", batch["requests"], batch["upload"], "/v1/chat/completions")
        stored.run()
    stored.verify(20)
    assert len(fake.batches) == 3
    assert not fake.live
    attempts = stored.output.results.filter(pl.col("_attempts") == 2)["_index"]
    assert attempts.to_list() == [1, 2]


@pytest.mark.parametrize("on_workers", [True, False])
def test_open_shards_are_recovered_from_their_files_and_from_redis(rig, provider, on_workers):
    redis = Redis(rig)
    stored = Stored(rig, "shards-open", provider.base_url(), redis.port)
    for key, lines in stored.read("redis").items():
        redis.client.rpush(key, "".join(f"{line}\n" for line in lines))
    if on_workers:
        redis.worker_process().ready()
        stored.run(*redis.flags)
    else:
        stored.run(*redis.flags, verb="cancel")
        stored.run()
    stored.verify(400)
    assert provider.tries == dict.fromkeys(set(range(400)) - stored.paid, 1)


@pytest.mark.parametrize("name", ["accumulated", "pack-trial", "cascade"])
def test_released_answers_are_kept_when_keeping_starts_with_the_change(rig, provider, name):
    stored = Stored(rig, name, provider.base_url())
    stored.run("--set", "on_change=keep", "--set", "model.name=newer")
    ok, failed, pending = stored.output.counts
    assert (ok > 0, failed, pending) == (True, 0, 0)
    assert not provider.tries


@pytest.mark.parametrize("name", ["accumulated", "pack-trial", "cascade"])
def test_a_row_is_forgotten_by_its_text_and_no_other_is_bought_again(rig, name):
    stored = Stored(rig, name, "http://127.0.0.1:1/v1")  # so a request would fail the run
    job, rows = stored.folder / "job.yaml", stored.folder / "rows.csv"
    job.write_text(json.dumps(json.loads(job.read_text()) | {"key": "id"}))
    before = stored.output.results
    assert holding(stored.output.folder, "#3#")
    pl.read_csv(rows, infer_schema=False).filter(pl.col("id") != "3").write_csv(rows)
    receipt = rowcall.forget(job, keys=[3])
    assert receipt.answers >= 1
    assert receipt.embeddings == (name == "cascade")
    assert receipt.unlinked >= len(before) - 1
    assert holding(stored.output.folder, "#3#") == holding(stored.output.folder, '"ref":3}') == []
    stored.run()
    assert stored.output.results["id"].to_list() == [n for n in before["id"] if n != "3"]
