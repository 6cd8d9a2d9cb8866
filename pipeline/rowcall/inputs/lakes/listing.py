"""An input that is a Delta or Iceberg table, or one of its partitions."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from hashlib import sha256
from urllib.parse import unquote

import pyarrow as pa

from rowcall.extras import require_extra
from rowcall.inputs.column_names import ColumnRenamer
from rowcall.inputs.errors import Unreadable, check_size, read_errors
from rowcall.inputs.files.lakes import LakeTable
from rowcall.inputs.lakes.part import DataPart
from rowcall.inputs.lakes.snapshot import DataFile, LakeSnapshot, library_errors
from rowcall.inputs.listing import Loaded
from rowcall.inputs.parts import EmptyPart, PartWriter
from rowcall.storage.location import Location
from rowcall.storage.overlap import map_at

_NO_FILES = "columns"  # the one "file" of a table that has none


class LakeListing:
    """A `Listing` of the data files of a table's latest snapshot."""

    files_folder = None

    def __init__(self, where: Location, table: LakeTable, wanted: Sequence[str]) -> None:
        self.where, self._table, self._wanted = where, table, wanted
        with read_errors(where), library_errors(table.kind):
            self._snapshot = snapshot = _snapshot_of(where, table)
            names = ColumnRenamer(wanted)(tuple(column.name for column in snapshot.columns))
            self._columns = dict(zip(names, snapshot.columns, strict=True))
            self._schema = pa.schema((name, column.type) for name, column in self._columns.items())
            check_size(self._schema)
            files = self._chosen_files() if table.partition else snapshot.files
        inside = (table.root / "").url
        self._files = {file.location.url.removeprefix(inside): file for file in files}
        # A change of the table's columns changes the rows of every file.
        columns = _digest(repr(snapshot.columns))
        self.versions = {
            name: _digest(f"{columns} {file.size} {file.version}")
            for name, file in self._files.items()
        } or {_NO_FILES: columns}

    def load(self, names: Collection[str]) -> Loaded:
        rows = {name: 0 for name in self.versions if name in names}
        files = {name: self._files[name] for name in rows if name in self._files}
        writer = PartWriter()
        writer.add_part(EmptyPart(self._schema))
        for name, part in zip(files, map_at(self.where, self._part, files.values()), strict=True):
            rows[name] = part.rows
            if part.is_small:  # many of them are quicker to read again from one scratch file
                for table in part.read(None):
                    writer.add_table(table)
            else:
                writer.add_part(part)
        return Loaded(writer.finish(), rows)

    def reads(self, file: Location) -> bool:
        return False

    def again(self) -> LakeListing:
        return LakeListing(self.where, self._table, self._wanted)

    def _part(self, file: DataFile) -> DataPart:
        with read_errors(self.where), library_errors(self._table.kind):
            deleted = self._snapshot.deleted_rows(file)
        return DataPart(file, self._columns, deleted)

    def _chosen_files(self) -> list[DataFile]:
        """The files of the input's partition. They need not lie in the folder that is its name."""
        pairs = (folder.partition("=") for folder in self._table.partition)
        wanted = {
            unquote(name): self._snapshot.partition_value(unquote(name), written)
            for name, _, written in pairs
        }
        chosen = []
        for file in self._snapshot.files:
            if wanted.items() <= file.partition.items():
                chosen.append(file)
            elif not wanted.keys() <= file.partition.keys() or self.where.holds(file.location):
                raise Unreadable(
                    f"Not all files of the {self._table.kind} table {self._table.root} are "
                    "partitioned in this way. Give the table's own folder."
                )
        if not chosen and not self.where.exists():
            raise Unreadable(f"The {self._table.kind} table has no such partition. Check the path.")
        return chosen


def _snapshot_of(where: Location, table: LakeTable) -> LakeSnapshot:
    if table.kind == "Delta":
        require_extra("delta", "input")
        from rowcall.inputs.lakes.delta import DeltaSnapshot

        return DeltaSnapshot(table.root)
    require_extra("iceberg", "input")
    from rowcall.inputs.lakes.iceberg import IcebergSnapshot

    return IcebergSnapshot(table.root, table.metadata)


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:24]
