"""From a row's cells to references that fingerprint its attachments."""

from __future__ import annotations

import mimetypes
import os
import posixpath
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from rowcall.engine.attachments.digests import Digests, digest_of, require_size, stamp_of
from rowcall.engine.row import FileRef
from rowcall.errors import Failure, JobError, Kind, require_columns
from rowcall.inputs import Rows
from rowcall.job import DEFAULT_MAX_SIDE, Attach
from rowcall.storage import Ledger, Location
from rowcall.storage.overlap import overlapped

_READERS = 16
_REFUSED = b"refused"  # the state of a path that leads where no file may be read
_SEEN = pa.schema(
    {"row": pa.int64(), "setting": pa.int16(), "path": pa.large_string(), "state": pa.binary()}
)

# The `path_state` of a row's paths, by the number of their `attach` and the path as it is written.
_States = dict[tuple[int, str], bytes | None]


class Attacher:
    """Finds the files that rows attach, and fingerprints them."""

    def __init__(self, settings: Sequence[Attach], schema: pa.Schema, ledger: Ledger) -> None:
        self._settings = settings
        self.columns = [attach.column for attach in settings]
        require_columns(self.columns, schema.names, "attach")
        for number, attach in enumerate(settings):
            _check(attach, schema.field(attach.column).type, number)
        self._digests = Digests(ledger.paths.file_digests)
        self._seen: list[pa.RecordBatch] = []

    @property
    def seen(self) -> pa.Table:
        """Each path that `refs` has followed, with its row and the state in which it was found."""
        return pa.Table.from_batches(self._seen, _SEEN)

    def refs(self, rows: Rows) -> list[list[FileRef] | Failure]:
        cells = zip(*map(rows.values, self.columns), strict=True)
        has_paths = any(attach.folder for attach in self._settings)
        found = list(overlapped(self._row, cells, _READERS) if has_paths else map(self._row, cells))
        self._digests.save()
        seen = [
            {"row": row, "setting": setting, "path": path, "state": state}
            for row, (_, states) in zip(rows.indices.tolist(), found, strict=True)
            for (setting, path), state in states.items()
        ]
        if seen:
            self._seen.append(pa.RecordBatch.from_pylist(seen, _SEEN))
        return [refs for refs, _ in found]

    def _row(self, cells: Sequence[object]) -> tuple[list[FileRef] | Failure, _States]:
        refs, states = [], _States()
        for setting, cell in enumerate(cells):
            for item in cell if isinstance(cell, list) else [cell]:
                try:
                    refs.append(self._ref(setting, item, states))
                except (OSError, ValueError) as error:
                    what = item[:200] if isinstance(item, str) else self.columns[setting]
                    return Failure(Kind.INPUT, f"Cannot attach '{what}': {error}."), states
        return refs, states

    def _ref(self, setting: int, item: object, states: _States) -> FileRef:
        attach = self._settings[setting]
        max_side = attach.max_side or DEFAULT_MAX_SIDE
        if isinstance(item, dict):  # as Hugging Face datasets store an image
            item = item.get("bytes")
        if isinstance(item, bytes):
            require_size(len(item))
            return FileRef(digest_of(item), "", attach.column, max_side, data=item)
        if not isinstance(item, str) or not (item := item.strip()):
            raise ValueError("it has no value in this row")
        if attach.file_ids:
            return FileRef(item, attach.file_ids, attach.column, max_side, file_id=item)
        if not attach.folder:
            raise ValueError("it is a path, and `attach` names no `folder`")
        states[setting, item] = _REFUSED
        try:
            file = _file_at(attach, item)
            info = file.info()
            states[setting, item] = stamp = stamp_of(file, info)
            digest = self._digests.of(file, info, stamp)
        except OSError:  # which may pass with no change to the file
            states[setting, item] = None
            raise
        likely = mimetypes.guess_type(file.name)[0] or ""
        return FileRef(digest, likely, file.name, max_side, file.url)


def path_state(attach: Attach, path: str) -> bytes | None:
    """A value that changes with what a row's path leads to, or None if that cannot be told."""
    try:
        file = _file_at(attach, path)
        return stamp_of(file, file.info())
    except ValueError:
        return _REFUSED
    except OSError:
        return None


def _file_at(attach: Attach, path: str) -> Location:
    folder = Location(str(attach.folder))
    return _anywhere(folder, path) if attach.anywhere else _inside(folder, path)


def _anywhere(folder: Location, path: str) -> Location:
    if Location(path).remote:
        return Location(path)
    if "://" in path:
        raise ValueError("no address is fetched")
    return folder / path if folder.remote else Location.of(path, Path(folder.url))


def _inside(folder: Location, path: str) -> Location:
    """Data may name any file on the machine, so only those in the declared folder are sent."""
    if folder.remote:
        whole = path if Location(path).remote else (folder / path).url
        scheme, _, key = whole.partition("://")
        file = Location(f"{scheme}://{posixpath.normpath(key)}")
    elif "://" in path:
        raise ValueError(f"only files in {folder} are read, and no address is fetched")
    else:
        folder = Location(os.path.realpath(folder.url))
        file = Location(os.path.realpath(posixpath.join(folder.url, path)))
    if not folder.holds(file):
        raise ValueError(f"it is outside {folder}")
    return file


def _check(attach: Attach, kind: pa.DataType, number: int) -> None:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_dictionary(kind):
        kind = kind.value_type
    if pa.types.is_struct(kind) and "bytes" in kind.names:
        kind = kind.field("bytes").type
    if "binary" in str(kind):
        return
    if "string" not in str(kind):
        raise JobError(f"'{attach.column}' holds {kind}, not bytes or paths.", "attach", number)
    if not attach.folder and not attach.file_ids:
        raise JobError(
            f"'{attach.column}' holds text, so say where its paths may lead: "
            f"{{column: {attach.column}, folder: photos}}. For a provider's ids, set `file_ids`.",
            "attach",
            number,
        )
    if attach.folder and not Location(attach.folder).is_folder():
        raise JobError(f"There is no folder {attach.folder}.", "attach", number, "folder")
