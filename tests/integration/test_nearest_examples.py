"""`examples: {from, nearest}`, with the real embedding model."""

import json
import shutil

import polars as pl
import pytest

import rowcall
from rowcall.engine.corrections import CorrectionsFile, seen_digest
from rowcall.engine.examples.embeddings import TextEmbedder
from rowcall.errors import JobError
from rowcall.job import Job
from rowcall.testing import FakeModel
from testbed.fake import KEY, Act
from testbed.job import KEY_VARIABLE, model_at
from tests.support.commands import command, printed
from tests.support.traces import holding

RAIN, PASTA, GOAL = "Will it rain tomorrow?", "How long do I boil pasta?", "Who won the match?"
SNOW, RICE, CUP = "Is snow forecast today?", "How do I cook rice?", "Which team won the cup final?"
TOPICS = {RAIN: "weather", PASTA: "food", GOAL: "sport", SNOW: "weather", RICE: "food"}
TOPICS |= {CUP: "sport"}
TEXTS, FIELDS = list(TOPICS), {"topic": ["weather", "food", "sport"]}


class Topics:
    """A job of six rows, of which the last three are its pool. `shown` has each request's turns."""

    def __init__(self, folder, vendor):
        self.folder, self.file, self.out = folder, folder / "job.yaml", folder / "out"
        self.shown, self.reply = [], lambda text: TOPICS.get(text, "food")
        self.settings = {"input": "rows.parquet", "output": "out", "key": "id", "fields": FIELDS}
        self.edit(prompt="Topic of: {{ text }}", examples={"from": "pool.csv", "nearest": 1})
        self.edit(model=model_at(vendor, price={"input": 1, "output": 1}))
        self.load(TEXTS)
        self.pool(f"text,topic\n{SNOW},weather\n{RICE},food\n{CUP},sport\n")
        self.vendor, vendor.script = vendor, self.script

    def edit(self, **settings):
        self.settings |= settings
        self.file.write_text(json.dumps(self.settings))

    def load(self, texts):
        ids = range(len(texts))
        rows = {"id": ids, "day": [n // 3 for n in ids], "text": texts}
        rows["gold"] = [TOPICS.get(text) for text in texts]
        pl.DataFrame(rows).write_parquet(self.folder / "rows.parquet")

    def pool(self, content):
        (self.folder / "pool.csv").write_text(content)

    def run(self, **options):
        """Run, and return the texts that each row was shown, by its own."""
        before = len(self.shown)
        rowcall.run(self.file, progress=False, yes=True, **options)
        return {texts[-1]: texts[:-1] for texts in self.shown[before:]}

    def script(self, call):
        self.shown.append(texts := [text.removeprefix("Topic of: ") for text in call.prompts])
        own = [text for text in texts if text in TOPICS][-1:] or [""]
        return Act(json.dumps({"topic": self.reply(own[0])}))


@pytest.fixture
def topics(tmp_path, vendor, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    (tmp_path / "job").mkdir()
    return Topics(tmp_path / "job", vendor)


@pytest.fixture
def embedded(monkeypatch):
    """Every text that is embedded."""
    texts, embed = [], TextEmbedder.embed
    monkeypatch.setattr(TextEmbedder, "embed", lambda *a: texts.extend(a[1]) or embed(*a))
    return texts


def mapped(pool, texts=(RAIN,), model=None, **settings):
    settings = {"prompt": "{{ text }}", "fields": FIELDS} | settings
    rows, examples = [{"text": text} for text in texts], {"from": pool, "nearest": 2}
    return rowcall.map(rows, model or FakeModel(), examples=examples, progress=False, **settings)


@pytest.mark.parametrize("mode", ["live", "batch"])
def test_each_row_is_shown_its_nearest_and_never_itself(topics, mode):
    topics.edit(mode=mode)
    shown = topics.run()
    assert [shown[text] for text in (RAIN, PASTA, GOAL)] == [[SNOW], [RICE], [CUP]]
    assert all(len(seen) == 1 and text not in seen for text, seen in shown.items())


def test_a_row_sees_neither_its_old_text_nor_its_text_under_another_key(topics):
    topics.pool(f"id,text,topic\n0,{SNOW},weather\n9, {RAIN.upper()},weather\n8,{RICE},food\n")
    assert topics.run()[RAIN] == [RICE]


def test_only_new_examples_and_due_rows_are_embedded_and_a_grown_pool_buys_nothing(
    topics, embedded
):
    topics.load([RAIN])
    topics.run()
    assert embedded == [SNOW, RICE, CUP, RAIN]
    embedded.clear()
    topics.pool(f"text,topic\n{PASTA},food\n{SNOW},weather\n")
    assert (topics.run(), embedded) == ({}, [])
    topics.load([RAIN, RICE])
    assert (topics.run(), embedded) == ({RICE: [PASTA]}, [PASTA, RICE])


def test_the_name_the_count_and_the_revision_decide_and_the_folder_does_not(topics):
    topics.run()
    topics.folder = shutil.move(topics.folder, topics.folder.with_name("moved"))
    topics.file = topics.folder / "job.yaml"
    assert topics.run() == {}
    shutil.copy(topics.folder / "pool.csv", topics.folder / "other.csv")
    for edit in (
        {"revision": 2},
        {"examples": {"from": "pool.csv", "nearest": 2}},
        {"examples": {"from": "other.csv", "nearest": 2}},
    ):
        topics.edit(**edit)
        assert len(topics.run()) == 6


@pytest.mark.parametrize(
    "settings", [{}, {"partition_by": "day"}, {"accumulate": True}, {"on_change": "keep"}]
)
def test_a_pool_of_keys_takes_its_text_from_the_whole_input(topics, settings):
    topics.edit(**settings)
    topics.pool("Solved rows\n\n ID ;Topic\n0;WEATHER\n1; Food\n2;sport\n77;sport\n5;\n")
    topics.load(TEXTS[:3])
    assert all(text not in seen for text, seen in topics.run().items())
    topics.load(TEXTS)
    assert topics.run() == {SNOW: [RAIN], RICE: [PASTA], CUP: [GOAL]}


def test_a_sample_is_shown_rows_from_outside_it(topics):
    topics.pool("id,topic\n" + "".join(f"{n},{TOPICS[text]}\n" for n, text in enumerate(TEXTS)))
    ((text, (seen,)),) = topics.run(sample=1).items()
    assert seen != text
    assert TOPICS[seen] == TOPICS[text]


def test_corrections_are_a_pool_from_before_they_exist_until_their_row_changes(topics):
    topics.edit(corrections="seen.csv", examples={"from": "seen.csv", "nearest": 3})
    topics.load([RAIN, PASTA])
    assert topics.run() == {RAIN: [], PASTA: []}
    job = Job.from_stored(json.loads((topics.out / "summary.json").read_text())["job"])
    for key, text in enumerate([RAIN, PASTA]):
        seen = seen_digest(job, {"text": text})
        CorrectionsFile(job).save(str(key), {"topic": TOPICS[text]}, seen=seen)
    topics.load([RAIN, GOAL, SNOW])
    assert topics.run() == {GOAL: [RAIN], SNOW: [RAIN]}


def test_a_row_in_mid_conversation_goes_on_after_the_pool_has_grown(topics):
    topics.load([RAIN])
    topics.reply = lambda _: "wrong"
    script, vendor_calls = topics.script, []

    def then_refuse(call):
        vendor_calls.append(call)
        return script(call) if len(vendor_calls) == 1 else Act(status=401)

    topics.vendor.script = then_refuse
    command("run", topics.file, exits=4)
    topics.pool("text,topic\nWill it rain tonight?,weather\n")
    topics.vendor.script, topics.reply = script, TOPICS.get
    topics.run()
    first, feedback = topics.shown
    assert first == [SNOW, RAIN]
    assert feedback[:2] == ["Will it rain tonight?", RAIN]
    assert len(feedback) == 3


def test_a_retry_words_the_examples_as_it_words_the_row(topics):
    topics.run()
    command("retry", topics.file, "--where", "id = 0", "--set", "prompt=Again: {{ text }}")
    assert topics.shown[6:] == [[f"Again: {SNOW}", f"Again: {RAIN}"]]


@pytest.mark.parametrize(
    "settings", [{"repeat": 2}, {"dedupe": True}, {"samples": 2}, {"cascade": {"text": "text"}}]
)
def test_every_request_of_other_ways_to_ask_has_them(topics, settings):
    topics.edit(**settings)
    topics.run()
    assert [SNOW, RAIN] in topics.shown
    assert all(len(set(texts)) == 2 for texts in topics.shown)


def test_they_come_before_a_rows_own_turns(tmp_path):
    (pool := tmp_path / "pool.csv").write_text(f"text,answer\n{SNOW},No\n")
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    model, examples = FakeModel(), {"from": pool, "nearest": 1}
    rows = [{"chat": chat, "text": RAIN}]
    rowcall.map(
        rows, model, prompt="{{ text }}", messages="chat", examples=examples, progress=False
    )
    assert [turn.text for turn in model.requests[0].messages] == [SNOW, "No", "Hi", "Hello", RAIN]


def test_plan_prices_the_examples_and_embeds_nothing(topics, embedded):
    planned = printed("plan", topics.file)
    assert "Examples: about" in command("plan", topics.file).output
    assert (embedded, topics.out.exists()) == ([], False)
    topics.edit(examples=[])
    extra = planned["input_tokens"] - printed("plan", topics.file)["input_tokens"]
    assert planned["example_tokens"] == pytest.approx(extra, rel=0.1)
    assert planned["example_cost"] == pytest.approx(planned["example_tokens"] / 1e6)


def test_a_budget_counts_the_examples(topics):
    topics.pool(f"text,topic\n{'Rain and more rain. ' * 1000},weather\n")
    topics.edit(budget={"tokens": 3000}, model=topics.settings["model"] | {"max_tokens": 20})
    command("run", topics.file, exits=4)
    assert topics.shown == []
    topics.edit(examples=[])
    assert len(topics.run()) == 6


def test_show_lists_them_and_eval_scores_the_pools_rows(topics):
    topics.run()
    assert f"Topic of: {SNOW}" in command("show", topics.file, "--key", 0).output
    assert "6 of 6" in command("eval", topics.file, "--gold", "topic=gold").output
    (topics.folder / "pool.csv").unlink()
    assert RAIN in command("show", topics.file, "--key", 0).output


def test_forget_leaves_no_trace_of_a_row_that_was_an_example(topics):
    topics.edit(transcript=True)
    assert topics.run()[RAIN] == [SNOW]
    vectors = topics.out / ".rowcall" / "examples.bin"
    assert holding(topics.out, SNOW)
    assert vectors.exists()
    rowcall.forget(topics.file, keys=[3])
    assert holding(topics.out, SNOW) == []
    assert not vectors.exists()


def test_answers_are_written_as_the_model_should_write_them(tmp_path):
    (pool := tmp_path / "pool.csv").write_text(
        f"Text,urgent,tags,note\n{RICE},No,b,\n{SNOW},YES,A; b,Cold\n{CUP},,a,lacks a field\n"
    )
    fields = {"urgent": "boolean", "tags": {"type": "array", "items": {"enum": ["a", "b"]}}}
    model = FakeModel()
    mapped(pool, model=model, fields=fields | {"note": {"type": "string", "optional": True}})
    assert [json.loads(turn.text) for turn in model.requests[0].messages[1::2]] == [
        {"urgent": False, "tags": ["b"]},
        {"urgent": True, "tags": ["a", "b"], "note": "Cold"},
    ]


def test_free_text_and_a_prompt_of_the_whole_row(tmp_path):
    pl.DataFrame({"text": [RAIN, SNOW], "answer": ["Yes", "No"]}).write_ndjson(tmp_path / "p.jsonl")
    model = FakeModel()
    mapped(tmp_path / "p.jsonl", model=model, fields=None, prompt="{{ row | tojson }}")
    example, answer, _ = model.requests[0].messages
    assert (json.loads(example.text), answer.text) == ({"text": SNOW}, "No")


def test_decision_models_get_them_too(tmp_path):
    (pool := tmp_path / "pool.csv").write_text(f"text,topic\n{SNOW},b\n{RICE},a\n")
    fields, hosted = {"topic": ["a", "b"]}, FakeModel(api="decision")
    mapped(pool, model=hosted, fields=fields)
    assert SNOW in hosted.requests[0].system
    picked = mapped(pool, [RAIN, PASTA], "local/minilm", fields=fields)
    assert picked.answers == [{"topic": "b"}, {"topic": "a"}]


@pytest.mark.parametrize(
    ("pool", "settings", "message"),
    [
        ("text,topic\nHi,food\nHo,fod\n", {}, "line 3: 'fod' is no value of 'topic'"),
        ("text,label\nHi,food\n", {}, "has no column 'topic'"),
        ("body,topic\nHi,food\n", {}, "needs the prompt's columns (text) or the key 'id'"),
        ("text,topic\nHi,\n", {}, "has no whole example"),
        ("id,topic\n99,food\n", {}, "No id of"),
        ("", {"examples": {"from": "typo.csv", "nearest": 1}}, "typo.csv"),
        ("", {"examples": {"from": "pool.csv", "nearest": 0}}, "examples.nearest"),
        ("", {"examples": {"from": "pool.csv", "neerest": 1}}, "nearest"),
        ("", {"examples": {"nearest": 1}}, "Missing. Add it: A table"),
        ("", {"examples": {"input": "Hi", "answer": "x"}}, "as a list"),
        ("", {"pack": 5}, "cannot be combined"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_sent(topics, pool, settings, message):
    topics.pool(pool)
    topics.edit(**settings)
    assert message in command("run", topics.file, exits=2).stderr
    assert topics.shown == []


def test_a_single_call_has_no_pool():
    with pytest.raises(JobError, match="a single call"):
        rowcall.Agent(FakeModel(), examples={"from": "pool.csv", "nearest": 1})


@pytest.mark.parametrize("pattern", ["", "/*.csv"])
def test_a_pool_in_the_inputs_folder_is_no_input(topics, pattern):
    (data := topics.folder / "data").mkdir()
    (data / "rows.csv").write_text(f"id,text\n0,{RAIN}\n1,{PASTA}\n")
    (topics.folder / "pool.csv").rename(data / "pool.csv")
    topics.edit(input=f"data{pattern}", examples={"from": "data/pool.csv", "nearest": 1})
    assert topics.run() == {RAIN: [SNOW], PASTA: [RICE]}


def test_a_pool_that_is_the_whole_input_is_asked(topics):
    (data := topics.folder / "data").mkdir()
    (data / "rows.csv").write_text(f"id,text,topic\n0,{RAIN},weather\n1,{SNOW},weather\n")
    topics.edit(input="data", examples={"from": "data", "nearest": 1})
    assert topics.run() == {RAIN: [SNOW], SNOW: [RAIN]}
