"""A job file with `questions`, run and scored as a user would, with and without workers."""

import json

import polars as pl
import pytest

from testbed.cluster import Redis
from testbed.fake import CHOSEN_P, FakeProvider

INTENTS = [f"intent{number}" for number in range(30)]  # enough for a tournament
QUESTIONS = {"intent": {"instructions": "What for?", "options": INTENTS}, "urgent": "Is it urgent?"}


@pytest.mark.parametrize("where", ["here", "cluster"])
def test_questions_give_results_probabilities_and_scores(rig, job, where):
    flags = ()
    if where == "cluster":
        redis = Redis(rig)
        redis.worker_process().ready()
        flags = redis.flags
    with FakeProvider() as vendor:
        job.settings["model"] = vendor.model("decision")
        job.edit(schema=None, questions=QUESTIONS)
        job.load(pl.DataFrame({"text": INTENTS, "intent": ["intent1", *INTENTS[1:]]}))
        job.run(*flags)
        assert len(vendor.requests) == 2 * len(INTENTS)
    assert job.output.results.select("intent", "urgent").rows() == [(i, False) for i in INTENTS]
    table = pl.read_parquet(job.output.folder / "probabilities.parquet")
    chosen = table.filter("chosen", field="intent").select("_index", "option", "p")
    assert chosen.rows() == [(index, intent, CHOSEN_P) for index, intent in enumerate(INTENTS)]
    scores = json.loads(job.start("--gold", "intent=intent", "--json", verb="eval").exits(0).stdout)
    assert scores["intent"]["accuracy"] == 29 / 30
