"""Field probabilities from real Ollama and llama-server.

The model is tiny, so these tests assert how probabilities follow from its tokens, and never that
an answer is right.
"""

import json
import math

import polars as pl
import pytest

import rowcall
from tests.support import model_servers
from tests.support.model_servers import CONTEXT_TOKENS, MODEL

pytestmark = pytest.mark.real_model

TEXTS = ["My card was lost.", "My card was declined.", "I want a mortgage application."]
FIELDS = {
    "shared": ["card was lost", "card was declined"],
    "long": ["card trouble of any kind", "mortgage application"],
    "urgent": "boolean",
}


@pytest.fixture(scope="module", params=["ollama", "llama_server"])
def results(request):
    with getattr(model_servers, request.param)() as base_url:
        model = {"name": MODEL, "base_url": base_url, "logprobs": True}
        if request.param == "ollama":
            model |= {"provider": "ollama", "num_ctx": CONTEXT_TOKENS}
        return rowcall.map(TEXTS, model, fields=FIELDS, probabilities=True, progress=False)


def test_each_field_has_a_probability_for_the_value_that_was_written(results):
    chosen = results.probabilities.filter("chosen")
    written = [json.dumps(answer[name]).strip('"') for answer in results.answers for name in FIELDS]
    assert chosen["option"].to_list() == written
    assert chosen["p"].null_count() == 0
    sums = results.probabilities.group_by("_index", "field").agg(pl.sum("p"))["p"]
    assert sums.to_list() == pytest.approx([1] * len(written))


def test_labels_that_share_tokens_are_weighed_where_they_differ(results):
    lost = results.probabilities.filter(option="card was lost")["p"]
    for p, cell in zip(lost, results.table["_logprobs"], strict=True):
        fork = next(t for t in json.loads(cell) if t["token"] in (" lost", " declined"))
        listed = {each["token"]: math.exp(each["logprob"]) for each in [*fork["top"], fork]}
        one, other = listed.get(" lost", 0), listed.get(" declined", 0)
        assert p == pytest.approx(one / (one + other), abs=0.03)
