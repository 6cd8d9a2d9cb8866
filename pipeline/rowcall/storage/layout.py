"""Every path in an output folder. docs/reference/output.md describes the published files.

They can all be made again from the input and `.rowcall/`, which holds:

format.json     The format's version. A run raises it, and older releases then refuse the folder.
ledger/         Segments: Parquet files of `Record`s, which only `forget` edits.
journal/        Records that are not yet sealed into a segment. The next run seals them.
steps/          The replies and tools' results of rows that may yet go on.
adopted.json    The validators that count as having passed the answers of release 0.1.
settings/       What each `_settings` hash stands for.
asked/          Each variant's last settings.
earlier/        Under `on_change: keep`, its earlier ones. Without them, its kept rows are due.
published/      Each variant's row ids, and a manifest of what its results were made from.
index/          Which segments and partitions hold each id, and which files rows attach. A cache.
accumulated/    Under `accumulate`, the rows so far. Only their index can be made again.
budget/         Each variant's spending, by day.
batches/        Provider batches that are under way. `shards/` and `sealed/` are a cluster's work.
samples/        What samples are drawn by.
started/        What each variant's last run set out to do. `refused/` says why one was refused.
progress.json   How a live run stands.
runs/           The latest run's number, by which runs are ordered, and any line runs.jsonl lacks.
retries/        The runs of a `retry --where` that was cut short.
"""

from __future__ import annotations

import os
import time
import uuid
from pathlib import Path

from rowcall.storage.location import Location
from rowcall.storage.published import PublishedTable

MAIN = "_main"  # stands for the job itself, since no variant's name starts with an underscore
PARTIAL = "partial"
SAMPLE = "sample"
RUN_LOG = "runs.jsonl"
# The output's own tables and folders, whose names no exploded field may take.
RESERVED_NAMES = frozenset({"results", "errors", "probabilities", "security", PARTIAL, SAMPLE})


def segment_name() -> str:
    """A new name for a file, which sorts after earlier ones if the clock is right."""
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:12]}"


class LedgerPaths:
    """The files that a job and all its variants share."""

    def __init__(self, output: Location) -> None:
        self.root = root = output / ".rowcall"
        self.schedule = output / "schedule.json"
        self.run_log = output / RUN_LOG
        self.default_corrections = output / "corrections.csv"  # for a job that names no file
        self.format = root / "format.json"
        self.adopted_code = root / "adopted.json"
        self.segments = root / "ledger"
        self.indexes = root / "index"
        self.segment_index = self.indexes / "_ledger"
        self.steps = root / "steps"
        self.run_counter = root / "runs" / "latest.json"
        self.unlogged_run = root / "runs" / "unlogged.json"
        self.sample_draw = root / "samples" / "draw.json"
        self.asked = root / "asked"
        self.started = root / "started"
        self.all_settings = root / "settings"
        self.all_accumulated = root / "accumulated"
        self.pack_trials = root / "packing"
        self.audits = root / "cascade"
        self.refusals = root / "refused"
        self.forgetting = root / "forgetting.json"
        self.budgets = root / "budget"
        self.batches = root / "batches"
        self.shards = root / "shards"
        self.sealed_shards = root / "sealed"
        self.broker = root / "cluster" / "broker.json"
        self.progress = root / "progress.json"
        self.cancel_request = root / "cancel"
        self.claims = root / "holders"
        self.delete_probe = root / "probe"

        # Files that are appended to or locked, which an object store cannot do.
        self.local = local = _local_folder(root)
        self.journal = local / "journal"
        self.readers = root / "readers.json"  # the outputs of the later jobs of its chains
        self.lock = local / "lock"
        self.snapshot_lock = local / "snapshot.lock"
        self.corrections_lock = local / "corrections.lock"  # for a file in a bucket
        self.last_claim = Location(str(local / "claim.json"))
        self.file_digests = local / "digests.bin"
        self.all_embeddings = local / "embeddings"
        self.example_vectors = local / "examples.bin"

    def segment(self, name: str) -> Location:
        return self.segments / f"{name}.parquet"

    def settings(self, settings_hash: str) -> Location:
        return self.all_settings / f"{settings_hash}.json"

    def retry(self, name: str) -> Location:
        return self.root / "retries" / f"{name}.json"

    def pack_trial(self, name: str) -> Location:
        return self.pack_trials / f"{name}.json"

    def audit_report(self, settings_hash: str) -> Location:
        return self.audits / f"{settings_hash}.json"

    def audit_checkpoint(self, settings_hash: str, variant: str) -> Location:
        return self.audits / f"{settings_hash}.{variant}"

    def embeddings(self, model_hash: str) -> Path:
        return self.all_embeddings / f"{model_hash}.bin"

    def detached_log(self, name: str) -> Path:
        return self.local / f"run-{name}.log"

    def detached_json(self, name: str) -> Path:
        return self.local / f"run-{name}.json"

    def detached_files(self) -> list[Path]:
        """What every detached run has printed."""
        return list(self.local.glob("run-*"))


class OutputPaths:
    """The files of a job, or of its variant `name`. They may not have been written yet."""

    def __init__(self, output: Location, name: str | None = None) -> None:
        self.name, self.variant = name, name or MAIN
        self.folder = folder = output / name if name else output
        self.results = PublishedTable(folder / "results.parquet")
        self.errors = PublishedTable(folder / "errors.parquet")
        self.probabilities = PublishedTable(folder / "probabilities.parquet")
        self.security_log = PublishedTable(folder / "security.parquet")
        self.own_tables = (self.results, self.errors, self.probabilities, self.security_log)
        self.summary_file = folder / "summary.json"
        self.report = folder / "report.html"

        shared, variant = LedgerPaths(output), self.variant
        self.asked = shared.asked / f"{variant}.json"
        self.started = shared.started / f"{variant}.json"
        self.earlier_settings = shared.root / "earlier" / f"{variant}.json"
        self.budget = shared.budgets / f"{variant}.json"
        self.all_budgets = shared.budgets
        self.refusal = shared.refusals / f"{variant}.json"
        self.ids = shared.root / "published" / f"{variant}.ids"
        self.earlier_ids = shared.root / "published" / f"{variant}.earlier"
        self.manifest = shared.root / "published" / f"{variant}.manifest.json.zst"
        self.partition_ids = shared.root / "published" / f"{variant}.partitions"
        self.partition_index = shared.indexes / variant
        self.attached_files = shared.indexes / "_attached" / variant
        # The results' keys, for a job whose `keep` leaves its key out of them.
        self.keys = shared.root / "published" / f"{variant}.keys.parquet"
        # The fields whose exploded tables may be in the folder.
        self.exploded_names = shared.root / "published" / f"{variant}.exploded.json"

    def exploded(self, field: str) -> PublishedTable:
        """The table with a row for each item of a list field."""
        return PublishedTable(self.folder / f"{field}.parquet")


class AccumulatedPaths:
    """The rows that a job, or a variant of it, has kept under `accumulate`."""

    def __init__(self, output: Location, variant: str) -> None:
        root = LedgerPaths(output).all_accumulated
        self.folder = root / f"{variant}.rows"
        self.manifest = self.folder / "manifest.json"
        self.index = self.folder / "index"
        # Where earlier versions kept all of them. The next run moves them into the folder.
        self.single_files = (root / f"{variant}.arrows", root / f"{variant}.parquet")

    @staticmethod
    def variants(output: Location) -> set[str]:
        """Those that have any such file, with MAIN for the job itself."""
        root = LedgerPaths(output).all_accumulated
        below = (file.url.removeprefix(f"{root}/") for file in root.files(recursive=True))
        return {path.partition("/")[0].rpartition(".")[0] for path in below}


def _local_folder(root: Location) -> Path:
    if not root.remote:
        return Path(root.path)
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return Path(state) / "rowcall" / uuid.uuid5(uuid.NAMESPACE_URL, root.url).hex
