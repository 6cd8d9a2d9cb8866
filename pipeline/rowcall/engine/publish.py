"""Write the results and errors tables from the input and the ledger."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rowcall.engine.columns import Columns
from rowcall.engine.plan import Plan
from rowcall.engine.published import Published
from rowcall.engine.summary import FailureGroup, Summary
from rowcall.errors import Kind, Paused
from rowcall.storage import ROW_INDEX, TOKENS, outcomes, rows_per_chunk


class InputChanged(Paused):
    def __init__(self) -> None:
        super().__init__("The input changed during the run. All answers so far are kept.")


def publish(plan: Plan, columns: Columns, published: Published) -> Summary:
    """Stream both tables into place, and return their counts."""
    source, ledger, unrendered = plan.source, published.ledger, plan.finish()
    rows = rows_per_chunk(source.row_bytes + ledger.record_bytes(), 65_536)
    summary, start = Summary(rows=source.rows), 0
    with (
        published.results.replacing() as results_file,
        published.errors.replacing() as errors_file,
        pq.ParquetWriter(results_file, columns.results, compression="zstd") as results,
        pq.ParquetWriter(errors_file, columns.errors, compression="zstd") as errors,
    ):
        pairs = zip(
            source.batches(columns.read, rows), outcomes(ledger, plan.ids, rows), strict=True
        )
        for inputs, found in pairs:
            settled = _settle(found, unrendered.slice(start, len(found)).cast(pa.string()))
            results.write_table(columns.results_of(inputs, settled))
            if len(failed := columns.errors_of(inputs, settled)):
                errors.write_table(failed)
            _count(summary, inputs, settled, plan.first_asked[start : start + len(found)])
            start += len(found)
        # Rows are matched to their ids by position, which holds only if both passes saw one input.
        if source.changed():
            raise InputChanged
    return summary


def _settle(found: pa.Table, unrendered: pa.ChunkedArray) -> pa.Table:
    """Fill in the rows that the ledger does not settle: those with no prompt, and pending ones."""
    no_prompt = unrendered.is_valid()
    status = pc.if_else(no_prompt, "failed", found["status"].fill_null("pending"))
    changes = {
        "status": status,
        "kind": pc.if_else(no_prompt, Kind.INPUT.value, found["kind"]),
        "message": pc.coalesce(unrendered, found["message"]),
        "at": pc.if_else(pc.equal(status, "pending"), None, found["at"]),
    }
    return pa.table({name: changes.get(name, found[name]) for name in found.column_names})


def _count(summary: Summary, inputs: pa.Table, settled: pa.Table, first_asked: np.ndarray) -> None:
    ok, failed = (pc.equal(settled["status"], word).to_numpy() for word in ("ok", "failed"))
    summary.ok += int(ok.sum())
    summary.failed += int(failed.sum())
    summary.pending += int((~ok & ~failed).sum())
    summary.run.first_asked += int((first_asked & (ok | failed)).sum())
    summary.run.first_asked_failed += int((first_asked & failed).sum())
    for name in TOKENS:
        setattr(summary, name, getattr(summary, name) + pc.sum(settled[name]).as_py())
    if (cost := pc.sum(settled["cost"]).as_py()) is not None:
        summary.cost = (summary.cost or 0) + cost
    summary.settings |= dict.fromkeys(settled["settings"].drop_null().unique().to_pylist())
    failures = settled.select(["kind", "message"]).append_column("index", inputs[ROW_INDEX])
    groups = failures.filter(failed).group_by("kind", use_threads=False)
    found = groups.aggregate([("index", "count"), ("index", "first"), ("message", "first")])
    for group in found.to_pylist():
        first = FailureGroup(
            rows=0, example_index=group["index_first"], example=group["message_first"]
        )
        summary.failures.setdefault(group["kind"], first).rows += group["index_count"]
