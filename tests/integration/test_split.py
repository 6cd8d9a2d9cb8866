"""`split`: every part of a long document is paid for once, and nothing in it is lost."""

import sys
from collections import Counter

import polars as pl
import pytest
from pydantic import BaseModel, field_validator

import rowcall
from rowcall.testing import FakeModel
from testbed import acts
from testbed.documents import CHINESE, ENGLISH, PARTY, SETTINGS, contract, list_parties
from testbed.fake import KEY
from testbed.job import KEY_VARIABLE
from tests.support.commands import command, printed
from tests.support.runs import Runner

SPLIT = {"column": "text", "tokens": 400, "overlap": 60}
PRICE = {"input": 2, "output": 10}


class Contracts(Runner):
    """A job of one short contract and two long ones."""

    def __init__(self, job, vendor):
        super().__init__(job)
        self.vendor, self.trouble = vendor, lambda call: None
        vendor.script = lambda call: self.trouble(call) or list_parties(call)
        job.edit({"price": PRICE}, key="id", split=SPLIT, **SETTINGS)
        self.load([contract(0, 1), contract(1, 60), contract(2, 20)])

    def load(self, texts, ids=None):
        self.texts, ids = texts, ids or range(len(texts))
        self.job.load(pl.DataFrame({"id": ids, "day": ids, "text": texts}))

    def run(self, approve=None, **options):
        """Return the prompts that were sent, and keep the `summary`."""
        before = len(self.vendor.requests)
        self.summary = super().run(approve, **options)
        return [call.prompt for call in self.vendor.requests[before:]]

    def verify(self, results=None):
        results = self.job.output.results if results is None else results
        found = [[party["quote"] for party in own] for own in results["parties"].to_list()]
        assert found == [PARTY.findall(text) for text in self.texts]

    def verify_spending(self):
        """The rows and the summary both say what the provider has billed."""
        billed, results = self.vendor.tokens, self.job.output.results
        assert results["_input_tokens"].sum() == self.summary.input_tokens == billed["input"]
        cost = (billed["input"] * PRICE["input"] + billed["output"] * PRICE["output"]) / 1e6
        assert results["_cost"].sum() == pytest.approx(cost)

    def ledger_text(self):
        segments = self.job.output.folder.rglob("ledger/*.parquet")
        return "".join(
            pl.read_parquet(file).drop("id", "vector").write_ndjson() for file in segments
        )


@pytest.fixture
def contracts(rig, vendor, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    return Contracts(rig.job(vendor), vendor)


def when(words, act):
    return lambda call: act if words in call.prompt else None


@pytest.mark.parametrize("language", [ENGLISH, CHINESE], ids=["english", "chinese"])
@pytest.mark.parametrize("mode", ["live", "batch"])
def test_each_party_is_listed_once_at_its_own_place(contracts, language, mode):
    contracts.job.edit(mode=mode, explode="parties")
    contracts.load([contract(n, size, language) for n, size in enumerate([1, 60, 20])])
    planned = printed("plan", contracts.job.file)
    sent = contracts.run()
    assert (planned["to_send"], planned["parts"]) == (3, len(sent))
    assert sum(len(PARTY.findall(prompt)) for prompt in sent) > 41, "some are in an overlap"
    contracts.verify()
    items = pl.read_parquet(contracts.job.output.folder / "parties.parquet")
    places = [
        (n, *m.span()) for n, text in enumerate(contracts.texts) for m in PARTY.finditer(text)
    ]
    assert items.select("id", "quote_start", "quote_end").rows() == places
    if mode == "live":
        contracts.verify_spending()
    assert contracts.run() == []


@pytest.mark.parametrize("settings", [{}, {"partition_by": "day"}, {"accumulate": True}], ids=str)
def test_an_edit_costs_only_the_parts_around_it_even_after_cleaning(contracts, settings):
    contracts.job.edit(**settings)
    first = contracts.run()
    command("clean", contracts.job.file, "--unused", "--yes")
    short, long, other = contracts.texts
    contracts.load([short, f"Firm9x9 Ltd joins. {long}", other])
    assert 1 <= len(contracts.run()) <= 3 < len(first) / 5
    assert contracts.summary.ok == 3


def test_adding_split_does_not_pay_again_for_rows_that_fit(contracts):
    contracts.trouble = lambda call: acts.TOO_LONG if len(call.prompt) > 3000 else None
    contracts.job.edit(split=None)
    contracts.run()
    assert ["`split`" in said for said in contracts.job.output.errors["message"]] == [True] * 2
    contracts.job.edit(split=SPLIT)
    assert not any("Firm0" in prompt for prompt in contracts.run())
    contracts.verify()


def test_adding_split_announces_only_the_rows_that_cost_again(contracts):
    contracts.job.edit(split=None)
    contracts.run()
    contracts.job.edit(split=SPLIT)
    contracts.run()
    assert list(map(str, contracts.notices)) == ["split changed, so 2 finished rows are due again."]


@pytest.mark.parametrize("mode", ["live", "batch"])
@pytest.mark.parametrize("act", [acts.TOO_LONG, acts.Act("{", stop="cut")], ids=["long", "cut"])
def test_a_part_that_is_too_large_is_split_again(contracts, act, mode):
    contracts.job.edit(mode=mode)
    contracts.trouble = lambda call: act if len(call.prompt) > 700 else None
    assert max(Counter(contracts.run()).values()) == 1
    contracts.verify()
    if mode == "live":
        contracts.verify_spending()
    command("clean", contracts.job.file, "--unused", "--yes")
    contracts.load([f"{text}\n\nThe end." for text in contracts.texts])
    assert len(contracts.run()) < 15


@pytest.mark.parametrize("mode", ["live", "batch"])
@pytest.mark.parametrize("act", [acts.TOO_LONG, acts.Act("{", stop="cut")], ids=["long", "cut"])
def test_a_job_whose_every_part_is_too_large_does_not_pause(contracts, act, mode):
    contracts.job.edit(mode=mode, split=SPLIT | {"tokens": 300})
    contracts.load([contract(1, 90).replace("\n\n", " ")])
    contracts.trouble = lambda call: act if len(call.prompt) > 500 else None
    contracts.run()
    contracts.verify()


def test_each_repeat_of_a_picked_document_has_its_own_parts(contracts):
    contracts.job.edit(repeat=2, where="id > 0", system="Contract {{ id }}.")
    assert set(Counter(contracts.run()).values()) == {2}
    contracts.texts = [text for text in contracts.texts[1:] for _ in range(2)]
    contracts.verify(contracts.job.output.results.filter(_status="ok"))
    contracts.verify_spending()


def test_splitting_again_ends(contracts):
    contracts.job.edit(split=SPLIT | {"tokens": 20_000})
    contracts.load([contract(1, 60)])
    contracts.trouble = lambda call: acts.Act("{", stop="cut")
    assert len(contracts.run()) == 1 + 2 + 4 + 8 + 16
    assert contracts.job.output.errors["kind"].to_list() == ["truncated"]
    assert contracts.run() == []


def test_a_failed_part_fails_its_document_and_a_retry_asks_only_that_part(contracts):
    contracts.trouble = when("Firm1x32 ", acts.REFUSED)
    refused = [prompt for prompt in contracts.run() if "Firm1x32 " in prompt]
    assert contracts.job.output.results["_status"].to_list() == ["ok", "failed", "ok"]
    assert "(characters " in contracts.job.output.errors["message"][0]
    shown = command("show", contracts.job.file, 1).stdout
    assert shown.count(": failed\n") == len(refused)
    assert "Firm1x58 Ltd" in shown, "the other parts' answers are there to see"
    assert contracts.run() == []
    contracts.trouble = lambda call: None
    assert sorted(contracts.retry()) == sorted(refused)
    contracts.verify()
    contracts.verify_spending()


def test_a_retry_of_an_answered_document_asks_each_part_once_however_often_it_stops(contracts):
    contracts.job.edit(limits={"concurrency": 2})
    own = [prompt for prompt in contracts.run() if prompt.split(". ", 1)[1] in contracts.texts[2]]
    contracts.trouble = lambda call: contracts.interrupt() or acts.says({"parties": []})
    sent = []
    while len(sent) < len(own):
        sent += contracts.retry("id = 2")
    assert sorted(sent) == sorted(own)
    assert contracts.job.output.results["parties"].list.len().to_list() == [1, 30, 0]
    contracts.verify_spending()


def test_a_stopped_run_keeps_and_counts_its_parts(contracts):
    contracts.job.edit(limits={"concurrency": 4})
    contracts.trouble = lambda call: contracts.interrupt()
    contracts.run()
    assert contracts.summary.pending
    contracts.verify_spending()
    command("clean", contracts.job.file, "--unused", "--yes")
    while contracts.summary.pending:
        assert contracts.run()
    assert max(Counter(call.prompt for call in contracts.vendor.requests).values()) == 1
    contracts.verify()
    contracts.verify_spending()


def test_a_budget_pauses_between_parts(contracts):
    contracts.job.edit({"max_tokens": 200}, budget={"tokens": 6000})
    first = contracts.run()
    assert (contracts.summary.outcome, bool(first)) == ("paused", True)
    contracts.job.edit(budget=None)
    assert not set(first) & set(contracts.run())
    contracts.verify()
    contracts.verify_spending()


@pytest.mark.parametrize("dedupe", [False, True])
def test_equal_documents_have_their_own_answers_unless_the_job_dedupes(contracts, dedupe):
    contracts.job.edit(dedupe=dedupe)
    contracts.load([contract(1, 20)] * 2)
    assert set(Counter(contracts.run()).values()) == {1 if dedupe else 2}
    contracts.verify()
    contracts.verify_spending()


def test_a_part_that_two_documents_share_is_paid_for_and_counted_once(contracts):
    contracts.run()
    contracts.load([*contracts.texts, contracts.texts[1] + "\n\nSigned by Firm7x7 Ltd."])
    assert len(contracts.run()) <= 2
    contracts.verify()
    contracts.verify_spending()


def test_a_sample_is_of_documents_and_is_not_paid_for_again(contracts):
    sampled = contracts.run(sample=2)
    assert contracts.summary.ok == 2
    assert not set(sampled) & set(contracts.run())
    contracts.verify()


def test_kept_documents_are_asked_again_only_by_a_backfill(contracts):
    first = contracts.run()
    contracts.job.edit({"name": "other"}, on_change="keep")
    assert contracts.run() == []
    assert printed("plan", contracts.job.file)["backfill"]["parts"] == len(first)
    assert sorted(contracts.retry("true")) == sorted(first)
    contracts.verify()


@pytest.mark.parametrize("key", [1, 7], ids=["same key", "renamed"])
def test_forgetting_a_document_erases_its_parts(contracts, key):
    contracts.run()
    contracts.load(contracts.texts, [0, key, 2])
    contracts.run()
    assert "Firm1x" in contracts.ledger_text()
    contracts.load(contracts.texts[::2], [0, 2])
    command("forget", contracts.job.file, "--key", key, "--yes")
    assert "Firm1x" not in contracts.ledger_text()
    assert contracts.run() == []
    contracts.verify()


def test_an_edited_validator_costs_only_the_parts_that_it_rejects(contracts, monkeypatch):
    def validate_with(body):
        (contracts.job.folder / "party_checks.py").write_text(
            f"def check(answer, row):\n    {body}\n"
        )
        monkeypatch.delitem(sys.modules, "party_checks", raising=False)

    monkeypatch.syspath_prepend(contracts.job.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    contracts.job.edit(validators="party_checks:check")
    validate_with("pass")
    affected = [prompt for prompt in contracts.run() if "Firm1x32 " in prompt]
    validate_with("return 'Firm1x32 ' not in str(answer)")
    contracts.trouble = lambda call: acts.says({"parties": []})
    assert sorted(contracts.run()) == sorted(affected)
    assert contracts.summary.ok == 3
    assert contracts.run() == []


def test_map_splits_and_a_row_without_text_fails_alone():
    def parties(request):
        return {"parties": PARTY.findall(request.prompt)}

    text, fields = contract(1, 40), {"parties": {"items": "string"}}
    rows = [{"text": text}, {"text": None}, {"text": " " * 5000}]
    with pytest.warns(rowcall.FailedRows):
        results = rowcall.map(
            rows, FakeModel(parties), fields=fields, split=SPLIT, prompt="{{ text }}"
        )
    assert results.answers == [{"parties": PARTY.findall(text)}, None, None]


class Marked(BaseModel):
    parties: list[str]

    @field_validator("parties")
    @classmethod
    def mark(cls, names):
        return [f"{name}!" for name in names]


def test_a_pydantic_models_validators_change_each_item_once():
    model = FakeModel(lambda request: {"parties": PARTY.findall(request.prompt)})
    text = contract(1, 40)
    (answer,) = rowcall.map([text], model, schema=Marked, split=SPLIT).answers
    assert answer.parties == [f"{name}!" for name in PARTY.findall(text)]


def test_the_joined_list_must_fit_the_schema_too(contracts):
    contracts.job.edit(fields={"parties": SETTINGS["fields"]["parties"] | {"maxItems": 12}})
    contracts.run()
    assert contracts.job.output.errors.select("id", "kind").rows() == [(1, "invalid")]


@pytest.mark.parametrize("mode", ["live", "batch"])
def test_dropped_items_are_added_up_and_not_exploded(contracts, mode):
    listed = SETTINGS["fields"]["parties"] | {"invalid_items": "drop"}
    contracts.job.edit(fields={"parties": listed}, reasks=0, mode=mode, explode="parties")
    contracts.trouble = lambda call: acts.says(
        {"parties": [{"quote": name} for name in ["Nobody", *PARTY.findall(call.prompt)]]}
    )
    sent = contracts.run()
    contracts.verify()
    assert contracts.summary.dropped_items == len(sent)
    items = pl.read_parquet(contracts.job.output.folder / "parties.parquet")
    assert items["quote"].to_list() == PARTY.findall(" ".join(contracts.texts))
    assert contracts.run() == []


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"fields": {"verdict": "string"}}, "second job"),
        ({"fields": None}, "second job"),
        ({"split": "txt"}, "Did you mean 'text'"),
        ({"split": "id"}, "Name a column of text"),
        ({"prompt": "{{ id }}"}, "does not use 'text'"),
        ({"split": SPLIT | {"overlap": 300}}, "at most half"),
    ],
)
def test_a_split_that_cannot_work_is_refused(contracts, settings, words):
    contracts.job.edit(**settings)
    assert words in command("run", contracts.job.file, exits=2).output
    assert not contracts.vendor.requests


def test_plan_warns_of_rows_that_exceed_the_context(contracts, vendor):
    vendor.pages["/v1/models"] = {"data": [{"id": "sim", "max_model_len": 4096}]}
    assert "Warning" not in command("plan", contracts.job.file).stdout
    contracts.job.edit(split=None)
    said = command("plan", contracts.job.file).stdout
    assert "1 row seems to exceed the model's context of 4,096 tokens. Add `split`" in said
