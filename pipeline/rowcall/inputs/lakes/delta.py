"""The latest snapshot of a Delta table, as `deltalake` finds it in the table's log."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable

from rowcall.inputs.errors import Unreadable
from rowcall.inputs.lakes.columns import LakeColumn, member_fields, plain_type
from rowcall.inputs.lakes.paths import file_location
from rowcall.inputs.lakes.snapshot import NO_ROWS, DataFile, partition_order
from rowcall.storage.location import Location

# A table lists what its readers must know. Any other feature could make a row come out wrong.
_READER_VERSION = 3
_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview"),
    *("variantType", "variantType-preview"),  # many a table lists it, and has no such column
}
_FILE_FIELDS = ("path", "size_bytes", "modification_time", "partition", "deletion_vector")
_NULL_FOLDERS = ("__HIVE_DEFAULT_PARTITION__", "")


class DeltaSnapshot:
    """A `LakeSnapshot` of a Delta table."""

    def __init__(self, root: Location) -> None:
        self._root = root
        self._table = table = _opened(root)
        _require_readable(table)
        metadata = table.metadata()
        mapping = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
        self._partitioned_by = metadata.partition_columns
        self.columns = [_column(field, mapping) for field in pa.schema(table.schema().to_arrow())]
        self._types = {column.name: column.type for column in self.columns}
        self._deleted_counts: dict[Location, int] = {}
        self.files = list(self._listed_files())
        self._deleted: dict[Location, np.ndarray] | None = None
        self._reading_deleted = Lock()

    def deleted_rows(self, file: DataFile) -> np.ndarray:
        if not (count := self._deleted_counts.get(file.location)):
            return NO_ROWS
        with self._reading_deleted:
            if self._deleted is None:
                self._deleted = dict(self._deletion_vectors())
        if len(deleted := self._deleted.get(file.location, NO_ROWS)) != count:
            raise Unreadable(f"The deletion vector of {file.location} does not match its log.")
        return deleted

    def partition_value(self, name: str, written: str) -> str | None:
        if written in _NULL_FOLDERS:
            return None
        text, kind = pa.scalar(unquote(written)), self._types.get(name, pa.string())
        if pa.types.is_timestamp(kind):
            with suppress(pa.ArrowInvalid):  # unless it names its zone, a time is in UTC
                text = text.cast(pa.timestamp("us"))
        try:
            return _as_text(text.cast(kind))
        except pa.ArrowInvalid:
            raise Unreadable(f"'{name}' holds {kind}, and {text} is none.") from None

    def _listed_files(self) -> Iterator[DataFile]:
        actions = pa.table(self._table.get_add_actions())
        actions = actions.select([name for name in _FILE_FIELDS if name in actions.column_names])
        for action in sorted(actions.to_pylist(), key=self._order):
            location = file_location(unquote(action["path"]), self._root)
            constants = {
                name: pa.scalar(action["partition"][name], self._types[name])
                for name in self._partitioned_by
            }
            partition = {name: _as_text(value) for name, value in constants.items()}
            if vector := action.get("deletion_vector"):
                self._deleted_counts[location] = vector["cardinality"]
            version = repr((action["modification_time"], partition, vector))
            yield DataFile(location, action["size_bytes"], version, constants, partition)

    def _order(self, action: dict[str, Any]) -> tuple[object, ...]:
        values = [action["partition"][name] for name in self._partitioned_by]
        return partition_order(values), action["modification_time"], action["path"]

    def _deletion_vectors(self) -> Iterator[tuple[Location, np.ndarray]]:
        """Each file's deleted rows. The library gives them only for all files at once."""
        own_address = self._table.table_uri
        for batch in pa.RecordBatchReader.from_stream(self._table.deletion_vectors()):
            for path, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
                location = file_location(unquote(path.as_py()), self._root, unquote(own_address))
                yield location, np.flatnonzero(~kept.values.to_numpy(zero_copy_only=False))


def _require_readable(table: DeltaTable) -> None:
    protocol = table.protocol()
    unknown = sorted(set(protocol.reader_features or ()) - _READER_FEATURES)
    if protocol.min_reader_version > _READER_VERSION:
        unknown.append(f"reader version {protocol.min_reader_version}")
    if _has_variant(json.loads(table.schema().to_json())):
        unknown.append("a column of the type variant")
    if unknown:
        raise Unreadable(
            f"This Delta table uses what rowcall cannot read: {', '.join(unknown)}. "
            "Export it to Parquet first."
        )


def _has_variant(kind: Any) -> bool:
    """Whether there is a variant in a type, as the log spells it. Arrow shows only its bytes."""
    if not isinstance(kind, dict):
        return bool(kind == "variant")
    inner = [kind.get(member) for member in ("type", "elementType", "keyType", "valueType")]
    return any(map(_has_variant, [*inner, *kind.get("fields", ())]))


def _column(field: pa.Field, mapping: str) -> LakeColumn:
    members = tuple(_column(member, mapping) for member in member_fields(field.type))
    notes = {} if mapping == "none" else field.metadata or {}
    stored_name = notes.get(b"delta.columnMapping.physicalName", field.name.encode()).decode()
    id = notes.get(b"delta.columnMapping.id") if mapping == "id" else None
    kind = plain_type(field.type, members)
    return LakeColumn(field.name, kind, members, id and int(id), (stored_name,))


def _as_text(value: pa.Scalar) -> str | None:
    return str(value.as_py()) if value.is_valid else None


def _opened(root: Location) -> DeltaTable:
    if not root.remote:
        return DeltaTable(Path(root.path).as_uri())
    return DeltaTable(quote(root.url, safe=":/"), storage_options=_client_settings(root))


def _client_settings(root: Location) -> dict[str, str]:
    """The address and the credentials that rowcall's own client has for the store."""
    from rowcall.storage.stores.bucket import bucket_of

    client: Any = bucket_of(root.url).client
    settings = {**client.client_options, **client.config}
    if client.credential_provider:
        given = client.credential_provider()
        names = ("access_key_id", "secret_access_key", "token")
        keys = {name: given[name] for name in names if given.get(name)}
        settings |= keys or {"skip_signature": "true"}
    if root.url.startswith("s3://"):  # else the variables of these names would come first
        settings = {f"AWS_{name.upper()}": value for name, value in settings.items()}
        settings |= {"AWS_ENDPOINT_URL": settings["AWS_ENDPOINT"]}
    return settings
