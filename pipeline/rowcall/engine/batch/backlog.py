"""The rows that a run still has to see through, in a scratch database so that memory stays flat."""

from __future__ import annotations

import pickle
import sqlite3
from collections.abc import Iterable, Iterator

from rowcall.engine.batch.orders import Entry
from rowcall.engine.row import Row

_CHUNK_ROWS = 5000
_CHUNK_BYTES = 4 << 20

# A row with no `batch` is waiting. The pickles never leave this process's own nameless file.
_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -32000;
CREATE TABLE rows (
    id TEXT UNIQUE, row BLOB, batch TEXT, replies BLOB,
    troubles INT DEFAULT 0, reserved INT DEFAULT 0
);
CREATE INDEX by_batch ON rows (batch);
"""


class Backlog:
    """It is rebuilt from the plan and the orders by every run, so a crash loses nothing here."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def add(self, rows: Iterable[Row]) -> None:
        values = ((row.id, pickle.dumps(tuple(row))) for row in rows)
        self._db.executemany("INSERT OR IGNORE INTO rows (id, row) VALUES (?, ?)", values)

    def assign(self, batch: str, entries: Iterable[Entry]) -> None:
        """Here and below, a row that this run was not given is ignored."""
        values = ((batch, entry.reserved, entry.row.id) for entry in entries)
        self._db.executemany("UPDATE rows SET batch = ?, reserved = ? WHERE id = ?", values)

    def remember(self, entries: Iterable[Entry]) -> None:
        values = (
            (pickle.dumps(replies) if replies else None, troubles, row.id)
            for row, replies, troubles, _ in entries
        )
        self._db.executemany("UPDATE rows SET replies = ?, troubles = ? WHERE id = ?", values)

    def finish(self, ids: Iterable[str]) -> int:
        """Returns how many of them were this run's."""
        return self._db.executemany("DELETE FROM rows WHERE id = ?", zip(ids)).rowcount

    def release(self, batch: str) -> None:
        """Let the batch's unfinished rows wait for another."""
        self._db.execute("UPDATE rows SET batch = NULL WHERE batch = ?", [batch])

    def has_waiting(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM rows WHERE batch IS NULL LIMIT 1").fetchone())

    def entries(self, batch: str | None, *, begun: bool = False) -> Iterator[list[Entry]]:
        """A batch's rows, or with None those that wait. `begun` are those that have replies."""
        query = (
            "SELECT rowid, row, replies, troubles, reserved FROM rows WHERE batch IS ? "
            "AND rowid > ? AND (replies IS NOT NULL OR NOT ?) ORDER BY rowid LIMIT ?"
        )
        last = 0
        while True:
            chunk, size = [], 0
            found = self._db.execute(query, [batch, last, begun, _CHUNK_ROWS])
            while size < _CHUNK_BYTES and (values := found.fetchone()):
                last, row, replies, *counts = values
                earlier = pickle.loads(replies) if replies else ()
                chunk.append(Entry(Row(*pickle.loads(row)), earlier, *counts))
                size += len(row) + len(replies or b"")
            found.close()
            if not chunk:
                return
            yield chunk
