"""A sample holds the same rows as the input grows, and in every variant."""

from collections import Counter

import numpy as np
import pytest

from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.planning.job_input import JobInput
from rowcall.storage import Location
from testbed.settings import job_from
from tests.support.inputs import save_table

JOB = {"input": "in.parquet", "output": "out", "model": "ollama/qwen3", "prompt": "{{ text }}"}


@pytest.fixture
def draw(tmp_path):
    """Begins a run on a sample of the rows with these ids, and returns the ids drawn."""

    def draw(ids, count, columns=None, **settings):
        table = {"line": range(len(ids)), "id": ids, "text": [f"row {n}" for n in ids]}
        save_table(tmp_path / "in.parquet", **table | (columns or {}))
        job = job_from(JOB | settings, tmp_path)
        job_input = JobInput(
            job, published := PublishedFiles(Location(job.output), "sample"), count
        )
        job_input.accumulate()
        job_input.store()
        published.note_start(job, count, 1)
        return {n for table in job_input.source.chunks(["id"], 99) for n in table["id"].to_pylist()}

    return draw


@pytest.mark.parametrize("settings", [{}, {"key": "id"}, {"key": "id", "accumulate": True}])
def test_new_rows_displace_only_their_share_wherever_they_stand(draw, settings):
    before = draw(range(2000), 200, **settings)
    after = draw([*range(2000, 2060), *reversed(range(2000))], 200, **settings)
    assert len(before) == len(after) == 200
    assert all(n >= 2000 for n in after - before)
    assert len(before & after) > 185


def test_a_larger_sample_holds_a_smaller_one(draw):
    assert draw(range(500), 20) < draw(range(500), 100) < draw(range(500), 999)


def test_with_a_key_an_edited_row_stays_and_the_key_s_type_does_not_count(draw):
    before = draw(range(500), 50, key="id")
    assert draw(np.arange(500.0), 50, {"text": ["edited"] * 500}, key="id") == before


def test_a_variant_draws_the_same_rows_whichever_columns_it_reads(draw):
    before = draw(range(500), 50)
    assert draw(range(500), 50, {"gold": ["a"] * 500}, prompt="{{ id }} {{ gold }}") == before


def test_equal_rows_are_drawn_one_by_one(draw):
    texts = {"text": ["common"] * 900 + ["rare"] * 100}
    drawn = Counter(n < 900 for n in draw(range(1000), 300, texts))
    assert 15 < drawn[False] < 45


@pytest.mark.parametrize("earlier", [({}, 5), ({"pack": "auto", "fields": {"a": "string"}}, None)])
def test_rows_that_the_first_release_drew_stay_until_their_number_changes(tmp_path, draw, earlier):
    job = job_from(JOB | earlier[0], tmp_path)
    PublishedFiles(Location(job.output)).note_start(job, earlier[1], 0)
    for _ in range(2):
        assert draw(range(100), 5) == {3, 11, 13, 20, 92}  # as release 0.1 draws them
    assert draw(range(101), 5) == draw(range(100), 5) == draw(range(100), 5, output="fresh")
