"""Memory follows the work in flight, not the size of the job."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.no_fork


def test_a_million_waiting_rows_hold_no_task_or_object_each(job, provider):
    peaks_mb = []
    for rows in (50_000, 1_000_000):
        job.load(rows)
        run = provider.stall(job, after=0)
        run.until(run.is_idle, "it to have read as far ahead as it will")
        run.measure_memory()
        run.kill()
        provider.release()
        peaks_mb.append(run.peak_mb)
    assert peaks_mb[1] - peaks_mb[0] < 100  # the prompts alone come to 250 MB


def test_twenty_thousand_rows_share_their_connections_and_leave_little_behind(job, provider):
    provider.set(record=False)
    job.load(20_001)
    job.edit(limits={"concurrency": 64})
    run = provider.stall(job, after=8000)
    early_mb = run.peak_mb
    provider.set(stall_after=20_000)
    run.until(lambda: provider.stats.billed == 20_000, "all replies but the last")
    assert run.peak_mb - early_mb < 48  # 4 kB a row
    provider.release()
    run.exits(0)
    job.verify()
    assert provider.stats.connections <= 2 * 64


def test_rows_that_share_long_documents_are_never_all_decoded_at_once(job, provider):
    documents = [f"Ticket #{n}# " + "x" * 50_000 for n in range(5)]
    ids = pa.array([n % 5 for n in range(10_000)], pa.int32())  # 500 MB once decoded
    table = pa.table({"id": ids, "text": pa.DictionaryArray.from_arrays(ids, documents)})
    pq.write_table(table, job.input, store_schema=False)
    job.edit(dedupe=True)
    run = job.start()
    run.until((job.output.folder / "summary.json").exists, "the results")
    run.exits(0)
    assert run.peak_mb < 500
    results = pq.read_table(job.output.folder / "results.parquet", columns=["ref"])
    assert results["ref"].to_pylist() == ids.to_pylist()
    for verb, *flags in (["export", job.folder / "copy.parquet"], ["report"]):
        assert job.start(*flags, verb=verb).exits(0).peak_mb < 500
