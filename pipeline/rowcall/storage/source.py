"""The input: one or many Parquet files, read as one table in batches."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.fs as pafs

from rowcall.errors import JobError
from rowcall.storage.location import Location
from rowcall.storage.tables import read_as, regroup, row_bytes, rows_per_chunk

ROW_INDEX = "\0index"  # a name that no real column has
_SAMPLE_SEED = 0


class Source:
    """The input as it was when opened. With `sample`, only that many of its rows, at random."""

    def __init__(self, where: Location, output: Location, sample: int | None = None) -> None:
        self._where, self._output, self._sample = where, output, sample
        self._files = self._list()
        if not self._files:
            raise JobError(f"No Parquet file found at {where}. Check the path.", "input")
        schemas, total, self.row_bytes = [], 0, 0.0
        for location in self._files:
            with _reading(location):
                file = location.open_parquet()
            schemas.append(file.schema_arrow.remove_metadata())
            total += file.metadata.num_rows
            self.row_bytes = max(self.row_bytes, row_bytes(file))
        self.schema = _unify(schemas)
        self._chosen = None if sample is None or sample >= total else _choose(sample, total)
        self.rows = total if self._chosen is None else len(self._chosen)

    def reopened(self) -> Source:
        return Source(self._where, self._output, self._sample)

    def reads(self, file: Location) -> bool:
        """Whether the file is part of the input, or would be once it exists."""
        return file in self._files or self._where == Location(file.url.rpartition("/")[0])

    def changed(self) -> bool:
        return self._list() != self._files

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
        """Tables of `rows` rows, with each row's place in the whole input under ROW_INDEX."""
        return regroup(self._read(columns, rows_per_chunk(self.row_bytes, 8192)), rows)

    def _read(self, columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
        schema = pa.schema([self.schema.field(name).with_nullable(True) for name in columns])
        start = 0
        for location in self._files:
            with _reading(location):
                for table in read_as(location.open_parquet(), schema, rows):
                    stop = start + len(table)
                    indexed = table.append_column(ROW_INDEX, pa.array(np.arange(start, stop)))
                    if self._chosen is not None:
                        low, high = np.searchsorted(self._chosen, [start, stop])
                        indexed = indexed.take(self._chosen[low:high] - start)
                    yield indexed
                    start = stop

    def _list(self) -> dict[Location, tuple[int, int]]:
        """The input's files, each with its size and time of last change."""
        with _reading(self._where):
            found = _find(self._where, self._output)
        return {location: (info.size, info.mtime_ns) for location, info in found.items()}


def _find(where: Location, output: Location) -> dict[Location, pafs.FileInfo]:
    info = where.info()
    if info.is_file:
        return {where: info}
    if info.type == pafs.FileType.Directory:
        root, pattern = where, ["**", "*.[Pp][Aa][Rr][Qq][Uu][Ee][Tt]"]
    else:
        fixed = re.split(r"[*?\[]", where.url)[0].rpartition("/")[0]
        root, pattern = Location(fixed or "/"), where.url[len(fixed) + 1 :].split("/")
    files = {}
    for location, info in root.files(recursive=len(pattern) > 1).items():
        parts = Path(location.url).relative_to(root.url).parts
        # Tools that write datasets keep their own notes under such names.
        hidden = any(part.startswith((".", "_")) for part in parts)
        # An output folder inside the input must not feed the next run its own results.
        ours = output.holds(location) and not output.holds(root)
        if _matches(parts, pattern) and not hidden and not ours:
            files[location] = info
    return files


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not parts or not pattern:
        return not parts and not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _unify(schemas: list[pa.Schema]) -> pa.Schema:
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise JobError(
            f"The input's columns do not fit one table: {error}. "
            "Give each column its own name, and one type in all files.",
            "input",
        ) from error


def _choose(count: int, total: int) -> np.ndarray:
    # Each row draws its own lot, so a larger sample holds a smaller one and its paid answers.
    lots = np.random.default_rng(_SAMPLE_SEED).random(total)
    return np.sort(np.argpartition(lots, count)[:count])


@contextmanager
def _reading(location: Location) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise JobError(
            f"Cannot read {location} as Parquet: {str(error).rstrip('. ')}. "
            "Check that it is a whole Parquet file, and that you may read it.",
            "input",
        ) from error
