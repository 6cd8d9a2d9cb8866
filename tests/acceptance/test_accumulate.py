"""An input that holds only the latest rows."""

import polars as pl

from tests.support import acts
from tests.support.job import tickets


def test_rows_are_upserted_by_key_and_earlier_failures_are_tried_again(job, provider):
    job.edit(key="id", accumulate=True)
    job.load(5)
    provider.script({1: acts.SERVER_ERROR})
    job.run(exits=3)

    provider.script({})
    provider.clear()
    tonight = tickets([3, 4, 5]).with_columns(
        text=pl.when(id=3).then(pl.col("text") + "Edited.").otherwise("text"), source=pl.lit("web")
    )
    job.load(tonight)
    job.run()
    job.output.verify(pl.concat([tickets(3), tonight], how="diagonal"))
    assert provider.tries == {1: 1, 3: 1, 5: 1}


def test_a_variant_with_another_input_adds_nothing_to_the_main_job(job):
    job.edit(key="id", accumulate=True)
    job.run()
    tickets([77]).write_parquet(job.folder / "other.parquet")
    job.run("--as", "other", "--set", "input=other.parquet")
    assert job.variant("other").counts == (21, 0, 0)
    job.run()
    job.verify()


def test_a_key_that_does_not_tell_rows_apart_is_refused(job, provider):
    job.edit(key="id", accumulate=True)
    job.load([1, 2, 2])
    assert "Several rows have the id '2'" in job.run(exits=2).said
    assert provider.stats.requests == 0
