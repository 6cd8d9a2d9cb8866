"""Train a classifier, as `rowcall train` does."""

from __future__ import annotations

import os

from rowcall import training
from rowcall.api.jobs.forgetting import find_output
from rowcall.api.jobs.results import Results
from rowcall.api.jobs.runs import JobLike
from rowcall.api.keywords import FilePath
from rowcall.training import Training


def train(
    job: JobLike | Results,
    *,
    text: str,
    output: FilePath,
    name: str | None = None,
    embeddings: str = "local/minilm",
) -> Training:
    """Train a classifier on a job's answers and corrections, and save it for use as a model.

    Args:
        job: A job file's path, its settings, its output folder, or the `Results` of a run or map.
        text: The input column to learn from.
        output: The folder to save it in. An earlier classifier there is replaced.
        name: The variant whose answers it learns.
        embeddings: The embedded model that reads the text.

    Returns:
        A `Training`, with the `model` to give a job and each field's held-out agreement in
        `fields`. Printing it gives a report.

    Raises:
        JobError: There are too few answers, no field has labels, or the folder holds other files.

    Example:
        texts = [f"Ticket {n}: {what}" for n in range(20) for what in ("refund me", "it crashes")]
        fields = {"team": ["billing", "bug"]}
        results = rowcall.map({"body": texts}, "local/minilm", prompt="{{ body }}", fields=fields)
        trained = rowcall.train(results, text="body", output="classifier")
        print(rowcall.map(["I was charged twice."], trained.model, fields=fields).answers)
    """
    if not isinstance(job, Results):
        return training.train(*find_output(job, name), text, os.fspath(output), embeddings)
    with job._as_files(name) as published:
        return training.train(published, None, text, os.fspath(output), embeddings)
