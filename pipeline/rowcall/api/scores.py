"""Score answers against gold, as `rowcall eval` does."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from rowcall.report import scores
from rowcall.report.scores import DEFAULT_TARGET, Comparison, Gold, Score

Path = str | os.PathLike[str]
# Each field's gold column, or the name of a field whose gold column is named as it is.
GoldColumns = Mapping[str, str] | str


def evaluate(
    job: Path,
    gold: GoldColumns,
    *,
    name: str | None = None,
    gold_file: Path | None = None,
    key: str | None = None,
    target: float = DEFAULT_TARGET,
) -> dict[str, Score]:
    """By field, for a job file or an output folder, or for its variant `name`.

    Gold is in the input, or in `gold_file` joined by `key`. `target` is the accuracy for which a
    threshold is sought.
    """
    [run] = scores.find_runs(os.fspath(job), [name] if name else [])
    return scores.evaluate(run, _gold(gold, gold_file, key), target)


def compare(
    job: Path,
    gold: GoldColumns,
    names: Sequence[str],
    *,
    gold_file: Path | None = None,
    key: str | None = None,
    target: float = DEFAULT_TARGET,
) -> dict[str, Comparison]:
    """As `evaluate`, for several variants on the rows that they share. "main" is the plain run."""
    runs = scores.find_runs(os.fspath(job), [names] if isinstance(names, str) else names)
    return scores.compare(runs, _gold(gold, gold_file, key), target)


def _gold(columns: GoldColumns, file: Path | None, key: str | None) -> Gold:
    by_field = {columns: columns} if isinstance(columns, str) else columns
    return Gold(by_field, os.fspath(file) if file else None, key)
