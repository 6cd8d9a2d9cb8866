"""The current snapshot of an Iceberg table, as `pyiceberg` finds it in the table's manifests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from io import BytesIO
from typing import NoReturn
from urllib.parse import unquote_plus

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import manifest
from pyiceberg.io import FileIO, InputFile, InputStream
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestEntry
from pyiceberg.table.delete_file_index import DeleteFileIndex
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform, VoidTransform

from rowcall.inputs.errors import Unreadable
from rowcall.inputs.lakes.columns import FIELD_ID, LakeColumn, member_fields, plain_type
from rowcall.inputs.lakes.iceberg_metadata import latest_metadata, read_metadata
from rowcall.inputs.lakes.paths import file_location
from rowcall.inputs.lakes.snapshot import NO_ROWS, DataFile, partition_order
from rowcall.storage.location import Location
from rowcall.storage.overlap import map_at
from rowcall.storage.parquet import read_parquet

_DELETE_FILES_HELD = 64  # one may serve many data files


class IcebergSnapshot:
    """A `LakeSnapshot` of an Iceberg table, at the given metadata file or else at its latest."""

    def __init__(self, root: Location, metadata: Location | None) -> None:
        self._root = root
        self._metadata = read_metadata(metadata) if metadata else latest_metadata(root)
        self._schema = self._metadata.schema()
        mapping = self._metadata.name_mapping()
        self._names = dict(_mapped_names(mapping.root if mapping else []))
        self.columns = list(map(self._column, schema_to_pyarrow(self._schema)))
        self._columns_by_id = {column.id: column for column in self.columns}
        self._deletes: dict[Location, tuple[str, list[manifest.DataFile]]] = {}
        self._positions_in = lru_cache(_DELETE_FILES_HELD)(self._read_positions)
        self.files = list(self._listed_files())

    def deleted_rows(self, file: DataFile) -> np.ndarray:
        path, deletes = self._deletes[file.location]
        positions = [self._positions_in(delete).get(path, NO_ROWS) for delete in deletes]
        return np.unique(np.concatenate([NO_ROWS, *positions]))

    def partition_value(self, name: str, written: str) -> str:
        return unquote_plus(written)

    def _locate(self, path: str) -> Location:
        return file_location(path, self._root, self._metadata.location)

    def _column(self, field: pa.Field) -> LakeColumn:
        id, members = (
            int(field.metadata[FIELD_ID]),
            tuple(map(self._column, member_fields(field.type))),
        )
        kind, default = plain_type(field.type, members), self._schema.find_field(id).initial_default
        return LakeColumn(field.name, kind, members, id, self._names.get(id, ()), default)

    def _entries(self) -> Iterator[ManifestEntry]:
        if (snapshot := self._metadata.current_snapshot()) is None:
            return
        files = _Files(self._locate)
        manifests = manifest.read_manifest_list(files.new_input(snapshot.manifest_list))
        for entries in map_at(self._root, lambda m: m.fetch_manifest_entry(files), manifests):
            yield from entries

    def _listed_files(self) -> Iterator[DataFile]:
        data, deletes = [], DeleteFileIndex()
        for entry in self._entries():
            _require_readable(entry.data_file)
            if entry.data_file.content == DataFileContent.DATA:
                data.append(entry)
            else:
                deletes.add_delete_file(entry, entry.data_file.partition)
        for entry in sorted(data, key=_order):
            file, location = entry.data_file, self._locate(entry.data_file.file_path)
            own = deletes.for_data_file(entry.sequence_number or 0, file, file.partition)
            self._deletes[location] = file.file_path, list(own)
            constants, partition = self._partition_of(file)
            version = repr((sorted(delete.file_path for delete in own), partition))
            yield DataFile(location, file.file_size_in_bytes, version, constants, partition)

    def _partition_of(
        self, file: manifest.DataFile
    ) -> tuple[dict[str, pa.Scalar], dict[str, str | None]]:
        """The columns that a file's partition gives, and its values as folders spell them."""
        constants: dict[str, pa.Scalar] = {}
        partition: dict[str, str | None] = {}
        for place, field in enumerate(self._metadata.specs()[file.spec_id].fields):
            is_dropped = isinstance(field.transform, VoidTransform)
            if is_dropped or field.source_id not in self._schema.field_ids:
                continue
            value = file.partition[place]
            kind = field.transform.result_type(self._schema.find_type(field.source_id))
            partition[field.name] = field.transform.to_human_string(kind, value)
            column = self._columns_by_id.get(field.source_id)
            if column and isinstance(field.transform, IdentityTransform):
                constants[column.name] = pa.scalar(value, column.type)
        return constants, partition

    def _read_positions(self, deletes: manifest.DataFile) -> Mapping[str, np.ndarray]:
        """The rows that a delete file deletes, by the path of their data file."""
        location = self._locate(deletes.file_path)
        if deletes.file_format == FileFormat.PUFFIN:
            vectors = deletion_vectors_from_puffin_file(PuffinFile(location.read_bytes()))
            return {v.referenced_data_file: v.to_vector().to_numpy() for v in vectors}
        pieces = defaultdict(list)
        for table in read_parquet(location.open(), ["file_path", "pos"]):
            for path in pc.unique(table["file_path"]).to_pylist():
                pieces[path].append(table["pos"].filter(pc.equal(table["file_path"], path)))
        return {path: np.concatenate(positions) for path, positions in pieces.items()}


def _require_readable(file: manifest.DataFile) -> None:
    if file.content == DataFileContent.EQUALITY_DELETES:
        raise Unreadable(
            "This Iceberg table has equality deletes, which pyiceberg cannot apply. "
            "Compact it first, as with Spark's rewrite_data_files."
        )
    if file.file_format not in (FileFormat.PARQUET, FileFormat.PUFFIN):
        raise Unreadable(
            f"This Iceberg table has {file.file_format.value} files. Rewrite them as Parquet."
        )


def _order(entry: ManifestEntry) -> tuple[object, ...]:
    file = entry.data_file
    values = [file.partition[place] for place in range(len(file.partition))]
    return file.spec_id, partition_order(values), entry.sequence_number or 0, file.file_path


def _mapped_names(fields: Sequence[MappedField]) -> Iterator[tuple[int | None, tuple[str, ...]]]:
    """Each field's names in files that were added to the table as they were, without ids."""
    for field in fields:
        yield field.field_id, tuple(field.names)
        yield from _mapped_names(field.fields)


class _Files(FileIO):
    """Lets pyiceberg read through rowcall's stores, whatever the table's properties name."""

    def __init__(self, locate: Callable[[str], Location]) -> None:
        super().__init__()
        self._locate = locate

    def new_input(self, location: str) -> InputFile:
        return _File(location, self._locate(location).read_bytes())

    def new_output(self, location: str) -> NoReturn:
        raise PermissionError("An input is only read.")

    def delete(self, location: object) -> NoReturn:
        raise PermissionError("An input is only read.")


class _File(InputFile):
    """A file that has been read whole."""

    def __init__(self, location: str, content: bytes) -> None:
        super().__init__(location)
        self._content = content

    def __len__(self) -> int:
        return len(self._content)

    def exists(self) -> bool:
        return True

    def open(self, seekable: bool = True) -> InputStream:
        return BytesIO(self._content)
