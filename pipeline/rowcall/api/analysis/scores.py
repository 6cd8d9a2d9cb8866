"""Score answers against gold, as `rowcall eval` does."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from rowcall.api import display
from rowcall.api.jobs.results import Results
from rowcall.api.jobs.rows import write_rows
from rowcall.api.keywords import FilePath
from rowcall.engine.output.files import PublishedFiles
from rowcall.errors import JobError
from rowcall.report import scores
from rowcall.report.scores import DEFAULT_TARGET, Comparison, Gold, Score

# Each field's gold column, or the name of a field whose gold column is named as it is.
GoldColumns = Mapping[str, str] | str
# Each field's right answers, one for each row.
GoldValues = Mapping[str, Collection[Any]]


class Scores(dict[str, Score]):
    """Each field's score. Printing it gives the report of `rowcall eval`."""

    def __str__(self) -> str:
        return "\n\n".join(scores.describe(self))

    def _repr_html_(self) -> str:
        return display.panel(*map(display.preformatted, scores.describe(self)))


class Comparisons(dict[str, Comparison]):
    """Each field's comparison of variants. Printing it gives the report of `rowcall eval`."""

    def __str__(self) -> str:
        return "\n\n".join(scores.describe(self))

    def _repr_html_(self) -> str:
        return display.panel(display.preformatted(str(self)))


def evaluate(
    job: FilePath | Results,
    gold: GoldColumns | GoldValues | None = None,
    *,
    name: str | None = None,
    gold_file: FilePath | None = None,
    key: str | None = None,
    random: bool = False,
    target: float = DEFAULT_TARGET,
) -> Scores:
    """Score a run's answers against the right ones. A row with no answer counts as wrong.

    Args:
        job: The `Results` of a run or a map, a job file, or an output folder.
        gold: By field, the input column that has its right answers. A name alone is both a field
            and its column. For `Results`, it may give each field a list, with a value for each row.
            By default, the job's `corrections` are the gold.
        name: The variant to score, of a job file or an output folder.
        gold_file: A table that has the gold columns, in place of the input.
        key: The column that joins `gold_file` to the rows. By default, the job's `key`.
        random: The rows with gold are a random sample, so each label's `shares` can be estimated.
        target: The accuracy for which a threshold on the answers' probabilities is sought.

    Returns:
        By field, a score with `accuracy`, its 95% `interval`, `macro_f1`, `labels`, `confusion`,
        `calibration`, `at_target` and `mistakes`. Printing the whole gives a report.

    Raises:
        JobError: There are no results, a field or a column is not there, or no row has gold.

    Example:
        texts = ["I was charged twice.", "The app crashes."]
        results = rowcall.map(texts, "ollama/qwen3", fields={"team": ["billing", "bug"]})
        print(rowcall.evaluate(results, {"team": ["billing", "bug"]})["team"].accuracy)
    """
    columns: Any = {} if gold is None else gold
    with _run_of(job, name) as run:
        if isinstance(job, Results) and _has_values(columns) and not (gold_file or key):
            found = _gold_from_values(columns, len(job), Path(run.folder.path, "gold.arrows"))
        else:
            found = _gold_from_columns(columns, gold_file, key, job)
        return Scores(scores.evaluate(run, replace(found, random=random), target))


def compare(
    job: FilePath,
    gold: GoldColumns | None,
    names: Sequence[str],
    *,
    gold_file: FilePath | None = None,
    key: str | None = None,
    target: float = DEFAULT_TARGET,
) -> Comparisons:
    """Score several variants of a job on the rows that they share, and say which is best.

    Args:
        job: A job file or an output folder.
        gold: By field, the input column that has its right answers. A name alone is both.
            With None, the job's `corrections` are the gold.
        names: At least two variants, as given to `run` in `name`. "main" is the plain run.
        gold_file: A table that has the gold columns, in place of the input.
        key: The column that joins `gold_file` to the rows. By default, the job's `key`.
        target: The accuracy for which a threshold on the answers' probabilities is sought.

    Returns:
        By field, a comparison with the `best` variant, the scores of all `variants`, and the
        `differences`, each of which says if it is `beyond_noise`. Printing gives a report.

    Raises:
        JobError: A variant has no results or is of other rows, or there is no gold.

    Example:
        rowcall.run("job.yaml")
        rowcall.run("job.yaml", name="qwen", model="ollama/qwen3")
        print(rowcall.compare("job.yaml", {"team": "gold"}, ["main", "qwen"]))
    """
    runs = scores.find_runs(os.fspath(job), [names] if isinstance(names, str) else names)
    found = _gold_from_columns(gold or {}, gold_file, key, job)
    return Comparisons(scores.compare(runs, found, target))


def _run_of(job: FilePath | Results, name: str | None) -> AbstractContextManager[PublishedFiles]:
    if isinstance(job, Results):
        return job._as_files(name)
    [run] = scores.find_runs(os.fspath(job), [name] if name else [])
    return nullcontext(run)


def _gold_from_values(values: Mapping[str, Any], rows: int, file: Path) -> Gold:
    """Gold that is given as a list for each field, which is written to `file`."""
    for field, each in values.items():
        if isinstance(each, str) or not hasattr(each, "__len__") or len(each) != rows:
            raise JobError(f"gold: Give '{field}' a value for each of the {rows:,} rows.")
    write_rows(values, file)
    return Gold({field: field for field in values}, str(file), in_order=True)


def _gold_from_columns(
    columns: Any, file: FilePath | None, key: str | None, job: FilePath | Results
) -> Gold:
    if _has_values(columns):
        raise JobError(
            "gold: Name each field's gold column. Lists of values need `Results` in place of a "
            "path, and no `gold_file` or `key`."
        )
    by_field = {columns: columns} if isinstance(columns, str) else columns
    corrections = None if isinstance(job, Results) else scores.corrections_named(os.fspath(job))
    return Gold(by_field, os.fspath(file) if file else None, key, corrections=corrections)


def _has_values(gold: Any) -> bool:
    """Whether gold has the right answers themselves, and not just the names of columns."""
    if isinstance(gold, str):
        return False
    if not isinstance(gold, Mapping):
        raise JobError('gold: Give it by field, as in {"team": "true_team"}.')
    return not all(isinstance(column, str) for column in gold.values())
