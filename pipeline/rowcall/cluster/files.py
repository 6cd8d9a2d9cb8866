"""The files through which a coordinator gives workers the job and its rows.

A shard's file stays until its records are sealed, so the files that a dead coordinator leaves
behind name exactly the shards that need recovering.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import orjson

from rowcall.engine import Row, rows_from_table, rows_to_table
from rowcall.storage import Ledger, Location


def run_of(shard: str) -> str:
    return shard.rpartition("-")[0]


class ShardFiles:
    def __init__(self, ledger: Ledger) -> None:
        self._folder = ledger.root / "shards"

    def write_job(self, run: str, settings: str, job: dict[str, Any]) -> None:
        (self._folder / f"{run}.json").write_json({"settings": settings, "job": job})

    def read_job(self, run: str) -> tuple[str, dict[str, Any]]:
        stored = orjson.loads((self._folder / f"{run}.json").read_bytes())
        return stored["settings"], stored["job"]

    def write(self, shard: str, rows: Sequence[Row]) -> None:
        self._file(shard).write_table(rows_to_table(rows))

    def read(self, shard: str) -> list[Row]:
        table = self._file(shard).open_parquet().read(use_threads=False)
        return rows_from_table(table)

    def delete(self, shard: str) -> None:
        self._file(shard).delete()

    def unsettled(self) -> list[str]:
        names = [file.name for file in self._folder.files()]
        return [name.removesuffix(".parquet") for name in names if name.endswith(".parquet")]

    def clear(self) -> None:
        for file in self._folder.files():
            file.delete()

    def _file(self, shard: str) -> Location:
        return self._folder / f"{shard}.parquet"
