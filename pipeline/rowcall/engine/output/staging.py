"""Write tables to scratch files first, and then put in place only the files that differ."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.partitions.manifest import FileNote
from rowcall.engine.partitions.names import renamed
from rowcall.storage import Location, PublishedTable, scratch_file
from rowcall.storage.disk import STAGING_SUFFIX
from rowcall.storage.overlap import each_at, overlapped
from rowcall.storage.parquet import GroupWriter
from rowcall.storage.published import is_foreign, partition_schema

_BLOCK_BYTES = 1 << 20
_WRITERS = 16  # on a disk too, where each waits for its file to be synced
_STAGED = "partition-"


class _StagedFile(NamedTuple):
    """A finished Parquet file inside a scratch file."""

    scratch: IO[bytes]
    span: range

    def blocks(self) -> Iterator[bytes]:
        for start in self.span[::_BLOCK_BYTES]:
            yield os.pread(self.scratch.fileno(), min(_BLOCK_BYTES, self.span.stop - start), start)

    def digest(self) -> str:
        digest = sha256()
        for block in self.blocks():
            digest.update(block)
        return digest.hexdigest()[:16]


class Placed(NamedTuple):
    """What putting the tables in place did."""

    files: dict[str, dict[str, FileNote]]  # of each staged partition
    written: list[str]  # the partitions that had a file replaced
    removed: list[str]


class PartitionWriter:
    """Writes one partition's part of each table. A table that gets no write has no file."""

    def __init__(self, partition: str, staging: Staging, stack: ExitStack) -> None:
        self._partition, self._staging, self._stack = partition, staging, stack
        self._writers: dict[PublishedTable, GroupWriter] = {}

    def write(
        self, target: PublishedTable, table: pa.Table, values: pa.Table | None = None
    ) -> None:
        """Add rows. `values` is one row of the columns that name the partition in this table."""
        by = values.column_names if values else []
        if target not in self._writers:
            schema = partition_schema(table.schema, values) if values else table.schema
            file = target.file_of(renamed(self._partition, by))
            sink = self._stack.enter_context(self._staging.file(self._partition, target, file))
            self._writers[target] = self._stack.enter_context(GroupWriter(sink, schema))
        self._writers[target].write(table.drop_columns(by))


class Staging:
    """The files that a run is about to publish. Its scratch files last as long as `stack`."""

    def __init__(self, published: PublishedFiles, stack: ExitStack) -> None:
        self._published = published
        self._scratch = defaultdict[PublishedTable, IO[bytes]](
            lambda: stack.enter_context(scratch_file())
        )
        self._files: dict[str, dict[Location, _StagedFile]] = defaultdict(dict)

    @contextmanager
    def partition(self, name: str) -> Iterator[PartitionWriter]:
        with ExitStack() as stack:
            yield PartitionWriter(name, self, stack)

    @contextmanager
    def file(self, partition: str, table: PublishedTable, file: Location) -> Iterator[IO[bytes]]:
        scratch = self._scratch[table]
        start = scratch.tell()
        yield scratch
        scratch.flush()
        self._files[partition][file] = _StagedFile(scratch, range(start, scratch.tell()))

    def put_in_place(self, before: Mapping[str, FileNote], untouched: set[str]) -> Placed:
        """Replace the files that differ from `before`.

        Delete the other files that runs have published, except the `untouched`.
        """
        published = self._published
        self._sweep()
        versions = published.table_versions()
        digests = {f: each.digest() for own in self._files.values() for f, each in own.items()}

        def differs(file: Location) -> bool:
            return before.get(published.path_of(file)) != (versions.get(file), digests[file])

        changed = {p: list(filter(differs, files)) for p, files in self._files.items()}
        list(overlapped(lambda name: self._replace(name, changed[name]), changed, _WRITERS))

        def is_outdated(file: Location) -> bool:
            path = published.path_of(file)
            return path not in untouched and (path in before or not is_foreign(file))

        removed = self._delete(list(filter(is_outdated, versions.keys() - digests)))
        if any(changed.values()):
            versions = published.table_versions()
        notes = {
            partition: {
                published.path_of(file): FileNote(versions.get(file, ""), digests[file])
                for file in files
            }
            for partition, files in self._files.items()
        }
        return Placed(notes, [partition for partition, files in changed.items() if files], removed)

    def _replace(self, partition: str, files: list[Location]) -> None:
        """Replace a partition's files. All are written first, so a full disk leaves the old."""
        with ExitStack() as stack:
            # The largest is put in place first, so that the others follow it closely.
            for file in sorted(files, key=lambda file: len(self._files[partition][file].span)):
                # Not beside its place, as readers expect only Parquet files in a table's folder.
                aside = (
                    self._published.folder
                    / f"{_STAGED}{sha256(file.url.encode()).hexdigest()[:16]}"
                )
                sink = stack.enter_context(file.replacing(aside))
                sink.writelines(self._files[partition][file].blocks())
                sink.flush()

    def _delete(self, files: list[Location]) -> list[str]:
        """Delete these files of the tables, and return the partitions that the results lose."""
        folder, results, removed = self._published.folder, self._published.results, []
        each_at(folder, lambda file: file.prune(folder), files)
        for file in sorted(files):
            if results.folder.holds(file):
                removed.append(file.url.removeprefix(f"{results.folder}/").rpartition("/")[0])
        return removed

    def _sweep(self) -> None:
        """Delete what a killed run left on its way into place."""
        if not self._published.folder.remote:
            for file in Path(self._published.folder.path).glob(f".{_STAGED}*{STAGING_SUFFIX}"):
                file.unlink()
