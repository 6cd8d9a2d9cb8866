"""Where a run's files are."""

from __future__ import annotations

import re
from pathlib import Path

from rowcall.engine.changes import MAIN
from rowcall.engine.summary import Summary
from rowcall.errors import JobError
from rowcall.job import JobFile
from rowcall.storage import Ledger, Location


class Published:
    """The files of a job, or of its variant `name`. They may not have been written yet."""

    def __init__(self, output: Location, name: str | None = None) -> None:
        if name and not re.fullmatch(
            r"[^\W_][\w.-]{0,99}(?<!\.parquet)(?<!\.json)(?<!\.html)", name
        ):
            raise JobError(
                f"--as {name}: Use letters, digits, '.', '-' and '_', as in `shorter-v2`."
            )
        self.name, self.ledger = name, Ledger(output)
        self.folder = output / name if name else output
        self.results = self.folder / "results.parquet"
        self.errors = self.folder / "errors.parquet"
        self.probabilities = self.folder / "probabilities.parquet"
        self.security_log = self.folder / "security.parquet"
        self.account = self.ledger.root / "budget" / f"{name or MAIN}.json"
        self.summary_file = self.folder / "summary.json"

    @classmethod
    def find(cls, path: str, name: str | None = None) -> Published:
        """From a job file, an output folder or a variant's folder."""
        folder = Location.of(path)
        if not folder.remote and not Path(path).is_dir():
            return cls(Location(JobFile(Path(path)).job().output), name)
        above = Location(folder.url.rpartition("/")[0])
        if Ledger(folder).root.exists():
            return cls(folder, name)
        if name is None and (folder / "summary.json").exists() and Ledger(above).root.exists():
            return cls(above, folder.name)
        raise JobError(f"{path} is not a job's output. Give the job file, or its `output` folder.")

    def summary(self) -> Summary:
        """That of the last run to end."""
        if (stored := self.summary_file.read_json()) is None:
            raise JobError(f"{self.folder} has no results yet. `rowcall run` writes them.")
        return Summary.model_validate(stored)
