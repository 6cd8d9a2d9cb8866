"""A row's request, and so its id, depends on that row alone."""

import csv
import json
import os
import tempfile
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.planning.job_input import JobInput
from rowcall.inputs.files import load
from rowcall.inputs.formats import jsonl
from rowcall.inputs.tables.stored import in_blocks
from rowcall.storage import Location
from testbed.settings import job_from

SEEDED = settings(derandomize=True, deadline=None, max_examples=60, database=None)
JOB = {"input": "in", "output": "out", "model": "ollama/qwen3", "dedupe": True}
VALIDATED = {"validators": "checks:adds_up", "fields": {"team": ["billing", "bug"]}}
ASKINGS = st.sampled_from(
    [
        {"prompt": prompt} | more
        for prompt in (
            "{{ id }} {{ value }}",
            "{{ id }} {{ value | tojson }}",
            "{{ id }} {{ value.a | default('-') }} {{ value[0] | default('-') }}",
            "{{ row | tojson }} {{ value is none }}",
        )
        for more in ({}, VALIDATED)
    ]
)


def subject_of(folder, name=None, **changes):
    job = job_from(JOB | changes, folder)
    job_input = JobInput(job, PublishedFiles(Location(job.output), name))
    job_input.accumulate()
    job_input.store()
    return job_input


def requests(job_input):
    """Each row's prompt or failure, the cells for its validators, and its id."""
    return [
        (str(prompt), batch.extras and batch.extras[n].cells, batch.ids[n])
        for batch in job_input.renderer.chunks()
        for n, prompt in enumerate(batch.prompts)
    ]


def json_file(rows):
    return "jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode()


def parquet_file(table):
    pq.write_table(table, sink := pa.BufferOutputStream())
    return "parquet", sink.getvalue().to_pybytes()


def asked(files, asking, *, nightly=False):
    """The requests for these files in one folder, or as one input after another."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "in").mkdir()
        for number, (suffix, content) in enumerate(files):
            file = f"in/{number}.{suffix}"
            (folder / file).write_bytes(content)
            if nightly:
                job_input = subject_of(folder, input=file, key="id", accumulate=True, **asking)
        if not nightly:
            job_input = subject_of(folder, input="in/*", **asking)
        # Whatever the rows hold, the results can hold it too.
        for table in job_input.source.chunks(job_input.source.schema.names, 99):
            pq.write_table(table, pa.MockOutputStream())
        return requests(job_input)


KEYS = st.sampled_from(["a", "b", "items"])
JSON_VALUES = st.recursive(
    st.sampled_from([None, True, 3, 3.0, 4.5, 2**60 + 1, 2**70, "3", "é<", "", float("nan")]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@st.composite
def json_rows(draw):
    """Rows with an id and a value, in any order and spelling, and perhaps other columns."""
    rows = []
    for number in range(draw(st.integers(2, 5))):
        others = draw(st.dictionaries(st.sampled_from(["a", "Note", "note "]), JSON_VALUES))
        spelling = draw(st.sampled_from(["value", "value", " Value"]))
        cells = {"id": number, spelling: draw(JSON_VALUES)} | others
        rows.append(dict(draw(st.permutations(list(cells.items())))))
    return rows


TYPED_VALUES = [
    pa.array([3]),
    pa.array([2**60 + 1]),
    pa.array([2**63 + 1], pa.uint64()),
    pa.array([4.0]),
    pa.array([0.1], pa.float32()),
    pa.array([Decimal("1.5")]),
    pa.array([Decimal("1.125")]),
    pa.array([True]),
    pa.array(["3"]),
    pa.array(["kind"]).dictionary_encode(),
    pa.array([b"\xff"]),
    pa.nulls(1),
    pa.array([date(2027, 1, 2)]),
    pa.array([datetime(9999, 12, 31)]),
    pa.array([1], pa.timestamp("ns")),
    pa.array([datetime(2027, 1, 2, tzinfo=UTC)]),
    pa.array([timedelta(1)], pa.duration("ns")),
    pa.array([[1, 2]]),
    pa.array([[0.5, None]]),
    pa.array([{"a": 1}]),
    pa.array([{"b": "x", "a": 2.5}]),
    pa.array([{"a": [datetime(2027, 1, 2)]}]),
    pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64())),
]


@st.composite
def parquet_files(draw):
    files, values = [], st.sampled_from(TYPED_VALUES)
    for number in range(draw(st.integers(2, 4))):
        others = draw(st.dictionaries(st.sampled_from(["a", "Note", "note"]), values))
        key = draw(st.sampled_from([int, float, str]))(number)
        cells = {"id": [key], "value": draw(values)} | others
        files.append(parquet_file(pa.table(dict(draw(st.permutations(list(cells.items())))))))
    return files


def each_alone(files, asking):
    return [request for file in files for request in asked([file], asking)]


@SEEDED
@given(json_rows(), ASKINGS, st.sampled_from([1, 2, 100]))
def test_a_json_row_is_asked_the_same_alone_and_beside_any_others(rows, asking, table_rows):
    files = [json_file([row]) for row in rows]
    alone = each_alone(files, asking)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonl, "_TABLE_ROWS", table_rows)
        assert asked([json_file(rows)], asking) == alone
    assert asked(files, asking) == alone


@SEEDED
@given(parquet_files(), ASKINGS, st.sampled_from([0, 1 << 20]))
def test_a_parquet_row_is_asked_the_same_alone_and_beside_any_files(files, asking, in_place_past):
    alone = each_alone(files, asking)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(load, "_SMALL_PARQUET_BYTES", in_place_past)
        assert asked(files, asking) == alone


@SEEDED
@given(json_rows(), parquet_files(), ASKINGS, st.sampled_from([None, ["id"]]))
def test_an_accumulated_row_is_asked_the_same_whatever_later_nights_bring(
    rows, files, asking, keep
):
    rows = [row | {"id": row["id"] + 10} for row in rows]
    alone = each_alone([*(json_file([row]) for row in rows), *files], asking)
    nights = [json_file(rows), *files]
    assert asked(nights, asking | {"keep": keep}, nightly=True) == alone


def prompts(files, prompt, **options):
    return [text for text, _, _ in asked(files, {"prompt": prompt}, **options)]


def test_json_values_print_as_they_were_written():
    values = [3, 4.0, [1, 2.5], {"b": 1, "a": None}, {"size": "L"}, True, "3"]
    files = [json_file({"value": value} for value in values)]
    assert prompts(files, "{{ value | tojson }}") == list(map(json.dumps, values))


def test_the_whole_row_has_its_own_columns_in_its_own_order():
    rows = [{"b": 1, "a": None}, {"a": 2, "Note": [3]}, {"note": 4}]
    assert prompts([json_file(rows)], "{{ row | tojson }}") == list(map(json.dumps, rows))


@pytest.mark.parametrize("nightly", [False, True])
def test_integers_stay_integers_when_a_later_file_has_floats(nightly):
    tables = [pa.table({"id": [n], "stars": [stars]}) for n, stars in enumerate([3, 4.0, "five"])]
    files = list(map(parquet_file, tables))
    assert prompts(files, "{{ stars }}", nightly=nightly) == ["3", "4.0", "five"]


def test_a_sheet_s_unnamed_column_is_no_part_of_a_row_that_leaves_it_blank():
    files = [("csv", b"text,\na,\nb,note\n")]
    assert prompts(files, "{{ row | tojson }}") == [
        '{"text": "a"}',
        '{"text": "b", "column_2": "note"}',
    ]
    assert prompts(files, "{{ text }}{{ column_2 }}") == ["a", "bnote"]


def test_validators_get_the_row_s_own_cells():
    rows = [{"text": "a", "n": 3}, {"text": "b", "n": 2**70, "tags": {"x": 1.5}}]
    whole = asked([json_file(rows)], VALIDATED | {"prompt": "{{ row }}"})
    assert [json.loads(cells) for _, cells, _ in whole] == [rows[0], rows[1] | {"n": str(2**70)}]
    named = VALIDATED | {"prompt": "{{ text }}", "validator_columns": ["tags"]}
    assert asked([json_file(rows)], named)[0][1] == b'{"tags":null}'


@pytest.mark.parametrize("nightly", [False, True])
def test_a_cell_that_validators_cannot_be_given_fails_only_its_row(nightly):
    note = pa.array([b"fine", b"\xff"]).view(pa.string())
    files = [parquet_file(pa.table({"id": [1, 2], "note": note}))]
    asking = VALIDATED | {"prompt": "{{ id }}", "validator_columns": ["note"]}
    (fine, _, _), (broken, _, _) = asked(files, asking, nightly=nightly)
    assert fine == "1"
    assert "cannot be read" in broken


def test_an_attachment_may_be_one_path_in_one_row_and_a_list_in_the_next(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(name)
    (tmp_path / "in.jsonl").write_text('{"doc": "a.txt"}\n{"doc": ["a.txt", "b.txt"]}\n')
    attach = {"column": "doc", "folder": "."}
    job_input = subject_of(tmp_path, input="in.jsonl", prompt="Read", attach=attach)
    (batch,) = job_input.renderer.chunks()
    assert [[file.name for file in extras.files] for extras in batch.extras] == [
        ["a.txt"],
        ["a.txt", "b.txt"],
    ]


def test_reading_leaves_the_csv_module_s_limit_as_it_was():
    usual = csv.field_size_limit(100)
    try:
        assert prompts([("csv", b"text\n" + b"x" * 200_000)], "{{ text | length }}") == ["200000"]
        assert csv.field_size_limit() == 100
    finally:
        csv.field_size_limit(usual)


def test_an_attachment_is_read_again_even_if_it_was_changed_with_its_time_kept(tmp_path):
    (tmp_path / "out/.rowcall").mkdir(parents=True)
    (tmp_path / "in").mkdir()
    ids, file = [], tmp_path / "in/a.txt"
    for content in ("yes", "no!"):
        file.write_text(content)
        os.utime(file, (0, 0))
        ids += [row_id for _, _, row_id in requests(subject_of(tmp_path, prompt="Read"))]
    assert len(set(ids)) == 2


def test_rows_that_the_first_release_accumulated_keep_their_order_and_their_prompts(tmp_path):
    (kept := tmp_path / "out/.rowcall/accumulated").mkdir(parents=True)
    stars = pa.field("stars", pa.float64(), metadata={"rowcall": "whole numbers"})
    table = pa.table([[0, 1, 2], [3, 4.5, 5]], pa.schema([("id", pa.int64()), stars]))
    pq.write_table(table[:2], kept / "_main.parquet")
    pq.write_table(table, kept / "v.parquet")
    (tmp_path / "in.csv").write_text("id,stars\n3,six\n")
    job = {"input": "in.csv", "key": "id", "accumulate": True, "prompt": "{{ stars }}"}
    for _ in range(2):
        found = requests(subject_of(tmp_path, "v", **job))
        assert [prompt for prompt, _, _ in found] == ["3", "4.5", "5", "six"]


def test_a_block_of_rows_ends_at_its_count_or_once_it_is_over_its_size():
    rows = ["a", "b", "c", "long", "d"]
    assert list(in_blocks(rows, 3, 3, len)) == [["a", "b", "c"], ["long"], ["d"]]
