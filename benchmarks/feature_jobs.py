"""Each of rowcall's features, as a change to a plain job and to what the fake model answers."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field

import orjson
import polars as pl
from PIL import Image

from testbed import acts
from testbed.fake import LABELS, Act, answer
from testbed.fake.call import ROW


@dataclass(frozen=True)
class Feature:
    settings: dict = field(default_factory=dict)
    # Given the rows and the job, returns the rows to write. It may write other files too.
    rows: Callable = lambda rows, job: rows
    script: Callable | None = None  # of the fake provider


def _columns(*unnamed, **named):
    return lambda rows, job: rows.with_columns(*unnamed, **named)


def _csv(rows, job):
    rows.write_csv(job.folder / "rows.csv")
    return rows


def _photo(rows, job):
    Image.effect_noise((256, 256), 30).save(file := io.BytesIO(), "JPEG")
    return rows.with_columns(photo=pl.lit(file.getvalue()))


def _corrections(rows, job):
    corrected = rows.gather_every(100).select("id", label=pl.lit("other"))
    corrected.write_csv(job.folder / "reviewed.csv")
    return rows


def _solved(rows, job):
    texts = [f"Solved case {number} about a late parcel." for number in range(200)]
    solved = pl.DataFrame({"text": texts}).with_columns(label=pl.lit("other"), ref=0)
    solved.write_parquet(job.folder / "solved.parquet")
    return rows


def _first_job(rows, job):
    first = job.settings | {"output": "first", "prompt": "Route this ticket: {{ text }}"}
    first["schema"] = {"type": "object", "properties": {"team": {"type": "string"}}}
    (job.folder / "first.yaml").write_bytes(orjson.dumps(first))
    return rows


def _cascade(rows, job):
    """The fake's vectors say nothing of a row's label, so the model must answer every row."""
    embeddings = job.settings["model"] | {"api": "embeddings"}
    job.edit(cascade={"text": "text", "embeddings": embeddings})
    return rows


def _says_the_label(call):
    return acts.says({"label": answer(call.row)["label"]}) if call.schema else None


def _calls_the_tool(call):
    return None if call.results else Act(calls=[("order_status", {"order": call.row})])


def _answers_the_pack(call):
    if "answers" not in call.schema["properties"]:
        return None
    items = orjson.loads(call.prompts[-1])
    rows = [int(ROW.search(item["text"].encode())[1]) for item in items]
    answers = [{"tag": i["tag"], "answer": answer(row)} for i, row in zip(items, rows, strict=True)]
    return acts.says({"answers": answers})


def _always(value):
    act = acts.says(value)
    return lambda call: act


def _answers_the_first_job(call):
    return acts.says({"team": "billing"}) if "team" in call.schema["properties"] else None


def _quotes_the_part(call):
    return acts.says({"claims": [{"quote": call.prompts[-1][-40:].strip()}]})


_LINE = {"name": "string", "count": "integer", "tags": {"items": "string"}}
_ORDER = {"customer": {"fields": {"tier": ["free", "paid"]}}, "lines": {"items": {"fields": _LINE}}}
_AN_ORDER = {
    "customer": {"tier": "paid"},
    "lines": [{"name": "lamp", "count": 2, "tags": ["a"]}] * 9,
}
_CLAIMS = {
    "schema": None,
    "fields": {"claims": {"items": {"fields": {"quote": {"quote_of": "text"}}}}},
    "explode": "claims",
}
_LABEL = {"schema": None, "fields": {"label": list(LABELS)}}
_TURNS = [
    {"role": "user", "content": "My parcel is late."},
    {"role": "assistant", "content": "It comes today."},
]
_EXAMPLE = {"input": "My parcel is late.", "answer": {"label": "other", "ref": 0}}
_TEAMS = {"billing": "Payments and invoices", "bug": "Crashes and errors"}

FEATURES = {
    "Plain": Feature(),
    "CSV": Feature({"input": "rows.csv"}, _csv),
    "300 columns": Feature(rows=_columns(**{f"c{n}": pl.col("id") * n for n in range(300)})),
    "20 KB a row": Feature(rows=_columns(pl.col("text").str.pad_end(20_000, "x"))),
    "Nested schema": Feature({"schema": None, "fields": _ORDER}, script=_always(_AN_ORDER)),
    "An image": Feature({"attach": "photo", "keep": ["id"]}, _photo),
    "budget": Feature({"budget": {"tokens": 10**12, "per": "day"}}),
    "dedupe": Feature({"dedupe": True}),
    "validators": Feature({"validators": ["benchmarks.job_code:has_a_reference"]}),
    "transcript": Feature({"transcript": True}),
    "probabilities": Feature({"probabilities": True}),
    "questions": Feature(
        {
            "model": {"provider": "ollama", "name": "clef-flash"},
            "schema": None,
            "questions": {"team": {"instructions": "Which team?", "options": _TEAMS}},
        }
    ),
    "examples": Feature({"examples": [_EXAMPLE] * 4}),
    "where": Feature({"where": "id >= 0 AND text LIKE 'Ticket%'"}),
    "partition_by": Feature(
        {"key": "id", "partition_by": "day"}, _columns(day=pl.col("id") * 30 // pl.len())
    ),
    "accumulate": Feature({"key": "id", "accumulate": True}),
    "on_change": Feature({"key": "id", "on_change": "keep"}),
    "corrections": Feature({"key": "id", "corrections": "reviewed.csv"}, _corrections),
    "messages": Feature({"messages": "chat"}, _columns(chat=pl.lit(orjson.dumps(_TURNS).decode()))),
    "system": Feature(
        {"system": "You work in {{ shop }}."}, _columns(shop=pl.format("shop {}", pl.col("id") % 9))
    ),
    "service_tier": Feature({"model": {"service_tier": "flex"}}),
    "explode": Feature(_CLAIMS, script=_quotes_the_part),
    "split": Feature(_CLAIMS | {"split": {"column": "text"}}, script=_quotes_the_part),
    "nearest": Feature({"examples": {"from": "solved.parquet", "nearest": 4}}, _solved),
    "A tool, called": Feature(
        {"tools": ["benchmarks.job_code:order_status"]}, script=_calls_the_tool
    ),
    "repeat": Feature({"repeat": 2}),
    "A chain": Feature({"input": "first.yaml"}, _first_job, _answers_the_first_job),
    "samples": Feature({"samples": 3}),
    "pack": Feature({"pack": 20}, script=_answers_the_pack),
    "embeddings": Feature({"model": {"api": "embeddings"}, "schema": None}),
    "cascade": Feature(_LABEL, _cascade, _says_the_label),
    "batch": Feature({"mode": "batch"}),
}
