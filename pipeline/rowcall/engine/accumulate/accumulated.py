"""Join the input's latest rows to all the rows that it has ever had."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rowcall.engine.accumulate.latest import Latest
from rowcall.engine.accumulate.rows import KeyedRows, by_partition, drop_older
from rowcall.engine.accumulate.store import NO_ROWS, Intake, RowStore, StoreManifest
from rowcall.engine.partitions.names import partitions_of
from rowcall.inputs import Listing, Source, input_changed
from rowcall.job import digest
from rowcall.storage import MAIN, Ledger
from rowcall.storage.layout import AccumulatedPaths


class Accumulated:
    """The rows that a job, or a variant of it, has kept so far.

    A run calls `latest`, `join` and `store`, of which only the last changes the output. A variant
    also has the main job's rows, but what it adds to them is its own.
    """

    def __init__(
        self,
        ledger: Ledger,
        variant: str,
        key: str,
        wanted: Sequence[str],
        partition_by: Sequence[str] = (),
    ) -> None:
        self._key, self._by = key, list(partition_by)
        self._store = RowStore(ledger, variant, wanted)
        self._main = None if variant == MAIN else RowStore(ledger, MAIN, wanted)
        self._joined = self._store.manifest

    @staticmethod
    def names(ledger: Ledger) -> set[str]:
        """The variants that have kept rows, with MAIN for the job itself."""
        return AccumulatedPaths.variants(ledger.output)

    def outdated(self) -> bool:
        """Whether another process has stored rows since this was made."""
        return any(store.outdated() for store in (self._store, self._main) if store)

    def listing(self) -> Listing:
        """The rows kept so far, with any that `join` has added."""
        return self._store.listing(self._joined.files)

    def latest(self, listing: Listing, settings: Mapping[str, Any]) -> Source:
        """Read what is new in the input. After a change of `settings`, all of it is."""
        basis = digest({**settings, "main": self._main_files()}).hex()
        # Where all stored rows are written again, the input's stay in the order that it has them.
        self._latest = Latest(
            listing, self._store.manifest.intake, basis, all_or_none=not self._in_parts
        )
        return self._latest.source

    def join(self, columns: Collection[str]) -> None:
        """Add these columns of the latest rows to those kept so far, in temporary files."""
        latest, before = self._latest, self._store.manifest
        if not latest.changed:
            return
        content = latest.digest(self._key, self._by, sorted(columns), self._main_files())
        if content == before.intake.content and latest.changed <= before.intake.files.keys():
            serials = {name: before.intake.files[name].serial for name in latest.changed}
            self._joined = before.model_copy(update={"intake": latest.intake(serials, content)})
            return
        added = latest.rows(self._key, self._by, columns)
        untouched = self._untouched_by(added)
        earlier = self._earlier(untouched, columns)
        for stored in earlier:
            stored.drop(replaced := stored.has_key_in(added.keys))
            latest.check_replaced(self._key, stored, replaced)
        serials = self._new_serials(earlier)
        added.serials = np.repeat(list(serials.values()), list(latest.source.file_rows.values()))
        files = untouched | self._drafted([*earlier, added], self._key)
        if not latest.source.rows:
            header = _no_rows(latest.source.schema, columns, typed=not files)
            files[NO_ROWS] = self._store.draft([header], self._key)
        if latest.source.overwritten():
            raise input_changed()
        self._joined = StoreManifest(
            key=self._key,
            partition_by=self._by,
            files=files,
            last_serial=max(serials.values()),
            intake=latest.intake(serials, content),
        )

    def store(self) -> None:
        """Store what `join` has added. The output folder must be locked."""
        if self._joined != self._store.manifest:
            self._store.commit(self._joined)
            self._update_index()

    def erase(self, keys: Collection[str]) -> None:
        """Remove the rows with these keys, from this variant's own files only.

        The output folder must be locked. After a kill, another call finishes the work.
        """
        store, unwanted = self._store, pa.array(list(keys), pa.large_string())
        before = store.manifest
        files = dict(before.files)
        for partition, name in before.files.items():
            stored = self._as_stored({partition: name})
            if (gone := stored.has_key_in(unwanted)).any():
                stored.drop(gone)
                del files[partition]
                files |= self._drafted([stored], before.key)
                if not files:
                    files[NO_ROWS] = store.draft([stored.source.schema.empty_table()], before.key)
        store.delete_index()
        # Without the intake, a row that is still in the input is stored again by the next run.
        self._joined = before.model_copy(update={"files": files, "intake": Intake()})
        store.commit(self._joined)
        self._update_index()

    @property
    def _in_parts(self) -> bool:
        """Whether a night can leave the files of some partitions as they are."""
        return self._main is None and bool(self._by) and self._same_layout

    @property
    def _same_layout(self) -> bool:
        manifest = self._store.manifest
        return (manifest.key, manifest.partition_by) == (self._key, self._by)

    def _main_files(self) -> list[str]:
        return sorted(self._main.manifest.files.values()) if self._main else []

    def _untouched_by(self, added: KeyedRows) -> dict[str, str]:
        """The stored files that neither gain nor lose a row."""
        if not self._in_parts:
            return {}
        touched = {NO_ROWS, *added.partitions, *self._store.may_hold(added.keys)}
        return {p: name for p, name in self._store.manifest.files.items() if p not in touched}

    def _earlier(self, untouched: Collection[str], columns: Collection[str]) -> list[KeyedRows]:
        """The stored rows that are to be written again: any of the main job's, and then its own."""
        files = self._store.manifest.files
        if self._in_parts:
            touched = files.keys() - {NO_ROWS, *untouched}
            return [self._as_stored({partition: files[partition] for partition in touched})]
        own = self._partitioned_anew(self._store, None)
        if self._main is None:
            return [own]
        main = self._partitioned_anew(self._main, columns)
        drop_older(own, main, columns)
        return [main, own]

    def _as_stored(self, files: Mapping[str, str]) -> KeyedRows:
        """The rows of some files, each in the partition of its file."""
        source = Source(self._store.listing(files))
        places = np.repeat(np.arange(len(files)), list(source.file_rows.values()))
        return KeyedRows(source, self._key, (sorted(files), places))

    def _partitioned_anew(self, store: RowStore, columns: Collection[str] | None) -> KeyedRows:
        """All rows of a store, in today's partitions as far as their columns were stored."""
        source = Source(store.listing(store.manifest.files))
        by = [name for name in self._by if name in source.schema.names]
        return KeyedRows(source, self._key, partitions_of(source, by), columns)

    def _new_serials(self, earlier: Sequence[KeyedRows]) -> dict[str, int]:
        """A serial for each of the latest files, which no stored row's is above."""
        names = self._latest.source.file_rows
        last = max(self._store.manifest.last_serial, *(rows.last_serial for rows in earlier))
        if self._main:
            return dict.fromkeys(names, last if last % 2 else last + 1)
        return {name: last + 2 * nth for nth, name in enumerate(names, 1)}

    def _drafted(self, streams: Sequence[KeyedRows], key: str) -> dict[str, str]:
        return {p: self._store.draft(tables, key) for p, tables in by_partition(streams)}

    def _update_index(self) -> None:
        if self._main is None:
            self._store.update_index()


def _no_rows(schema: pa.Schema, columns: Collection[str], *, typed: bool) -> pa.Table:
    """An empty table that stands for an input with no rows, so that the job finds its columns."""
    fields = (field for field in schema if field.name in columns)
    return pa.schema(f if typed else f.with_type(pa.null()) for f in fields).empty_table()
