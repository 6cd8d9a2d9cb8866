"""A job together with its opened input."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from rowcall.engine.accumulate import Accumulated
from rowcall.engine.chains.skips import Skips
from rowcall.engine.chains.upstream import upstream_listing
from rowcall.engine.corrections import Corrections
from rowcall.engine.examples.pool import Pool
from rowcall.engine.output.columns import Columns
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.output.table_names import check_table_names
from rowcall.engine.partitions.ids import PublishedIds
from rowcall.engine.partitions.manifest import Manifest, settings_digest
from rowcall.engine.partitions.scope import Scope, changed_scope
from rowcall.engine.planning.ids import IdSpec, RowRenderer
from rowcall.engine.planning.sample import SampleDraw
from rowcall.errors import JobError
from rowcall.inputs import Listing, Source, list_input
from rowcall.job import Job
from rowcall.storage import Location
from rowcall.storage.layout import SAMPLE
from rowcall.storage.overlap import map_at
from rowcall.storage.published import WHOLE, is_foreign


class JobInput:
    """A job's rows and columns. Making it checks the job against them, and writes nothing."""

    def __init__(
        self,
        job: Job,
        published: PublishedFiles,
        sample: int | None = None,
        *,
        partitions: Collection[str] | None = None,
        upstream: Listing | None = None,
    ) -> None:
        """Read the whole input, or only these `partitions` and any that are changed or due.

        In a chain, `upstream` stands in for the results of the job before.
        """
        self.job, self.sample = job, sample
        self._published, self._ledger = published, published.ledger
        self.partition_by = [] if sample else job.partition_by
        sampled = sample is not None or published.name == SAMPLE
        self.upstream = upstream or upstream_listing(job, sampled=sampled)
        self._listing = self.upstream or list_input(
            Location(job.input),
            self._ledger.output,
            reading=job.read,
            wanted=job.named_columns,
            leaving_out=job.other_tables,
        )
        self._check(self._listing)
        self._asked_for = None if sample else partitions
        self._also: set[str] = set()  # the partitions to read though their files are unchanged
        self._take_manifest(Manifest.read(published.manifest))
        if self.partition_by and self.manifest.partitions.keys() <= {WHOLE}:
            self._check_table_folders()
        self._accumulated: Accumulated | None = None
        self._pool: Pool | None = None
        if job.accumulate:
            self._read_latest()
        else:
            self._open()

    def accumulate(self, other_columns: Callable[[Source], Iterable[str]] = lambda _: ()) -> None:
        """If the job accumulates, read its input joined to the rows kept so far.

        They are joined in temporary files, so a run that is refused changes nothing.
        `other_columns` names those that the strategy needs.
        """
        if self._accumulated and self._accumulated.outdated():
            self._listing = self._listing.again()
            self._read_latest()
        if self._accumulated:
            columns = {*self.published_columns, *self.renderer.used, *self.job.other_columns}
            columns.update(other_columns(self.source))
            columns.update(self.renderer.skips.columns if self.renderer.skips else ())
            self._accumulated.join({*columns, *self.job.partition_by})
            self.accumulated()

    def store(self) -> None:
        """Store the accumulated rows, and how samples are drawn. The run has not started yet."""
        if self._accumulated:
            self._accumulated.store()
        if (self.sample or self.job.pack == "auto") and not self.scope.untouched:
            SampleDraw.of(self._all_rows, self._ledger).store(self._ledger)

    def accumulated(self) -> JobInput:
        """Switch to the rows that are already stored, if the job accumulates. Returns `self`."""
        if self._accumulated:
            self._listing = self._accumulated.listing()
            if not self._listing.versions:
                raise JobError("No rows are kept yet. Run the job first.", "accumulate")
            self._open()
        return self

    def catch_up(self) -> None:
        """Read the input again if another run has published since this was made."""
        manifest = Manifest.read(self._published.manifest)
        if manifest.run != self.manifest.run:
            self._take_manifest(manifest)
            if not self._accumulated:
                self.reopen()

    def include(self, partitions: Collection[str]) -> None:
        """Also read these partitions."""
        if not self.scope.untouched.keys().isdisjoint(partitions):
            self._also.update(partitions)
            self._open()

    def reopen(self) -> None:
        """Open the input again, after it has been overwritten."""
        self._listing = self._listing.again()
        self._also.update(self.scope.spans)
        self._open()

    def pool(self, asked: Job) -> Pool | None:
        """The pool of examples of the job as it is `asked`, if it has one. Raises JobError."""
        if not asked.nearest_examples:
            return None
        if self.renderer.attacher:  # a folder of files, with no `attach`
            raise JobError("An example would lack its files. List the examples.", "examples")
        if self._pool is None or self._pool.job is not asked:
            self._pool = Pool(asked, self.source.schema.names, lambda: Source(self._listing))
        return self._pool

    @property
    def picked_rows(self) -> int:
        """How many of the rows that were read are not skipped. A sample counts its own."""
        if (skips := self.renderer.skips) is None:
            return self.source.rows
        return min(self.source.rows, int(skips.picked.sum()) * self.source.repeat)

    @cached_property
    def corrections(self) -> Corrections:
        """Read when first needed, so that a bad file stops only what publishes. Raises JobError."""
        return Corrections.read(self.job)

    @property
    def published_columns(self) -> list[str]:
        """The input's columns that publishing reads."""
        seen = self.corrections.seen_columns(self.source.schema.names)
        return list(dict.fromkeys([*self.columns.read, *seen]))

    @property
    def published_ids(self) -> PublishedIds:
        return PublishedIds(self._published, self.manifest)

    def paid_elsewhere(self, ids: np.ndarray) -> np.ndarray:
        """For each row, whether a row outside the scope shares its answer and bears its cost."""
        if not self.job.dedupe:
            return np.zeros(len(ids), bool)
        return self.published_ids.shared_with_earlier(ids, self.scope)

    def _check(self, listing: Listing) -> None:
        published, job = self._published, self.job
        for file in (published.results.file, published.errors.file, self._ledger.paths.run_log):
            if listing.reads(file):
                raise JobError(f"It would overwrite the input {file}. Choose another.", "output")
        for table in published.own_tables if self.partition_by else ():
            if table.folder.holds(listing.where):
                raise JobError(
                    f"It would write into the input {listing.where}. Choose another.", "output"
                )
        check_table_names(job.explode, published, listing)
        if job.accumulate and listing.files_folder and not (job.attach or job.sends_text):
            raise JobError(
                "It keeps rows, not their files. Remove it, or name the files' folder: "
                f"attach: {{column: path, folder: {listing.files_folder}}}.",
                "accumulate",
            )

    def _check_table_folders(self) -> None:
        """Raise JobError if partitions would overwrite another tool's files, or lie among them."""
        for table in self._published.own_tables:
            files = list(table.partition_files().values())
            if any(map_at(table.folder, is_foreign, files)):
                raise JobError(
                    f"{table.folder} holds partitions that rowcall did not write. Move them, or "
                    "choose another folder.",
                    "output",
                )

    def _take_manifest(self, manifest: Manifest) -> None:
        self.manifest, notes = manifest, manifest.partitions
        if self._asked_for is None or manifest.settings != settings_digest(self.job, self.sample):
            self._also = set(notes)
        elif self.job.model.embeds and not any(note.summary.ok for note in notes.values()):
            self._also = set(notes)  # the first vector will give their column its type
        else:
            self._also = {*self._asked_for, *(p for p, note in notes.items() if note.has_due_rows)}

    def _read_latest(self) -> None:
        """Read the files that the accumulated rows lack. Until `accumulate`, these are all."""
        job, variant = self.job, self._published.variant
        assert job.key
        self._accumulated = Accumulated(
            self._ledger, variant, job.key, job.named_columns, self.partition_by
        )
        settings = {name: job.public().get(name) for name in ("input", "read")}
        settings["others"] = settings_digest(job, self.sample)
        source = self._accumulated.latest(self._listing, settings)
        self._read(Scope(source, {WHOLE: range(source.rows)}, {}, {}), None)

    def _open(self) -> None:
        scope = changed_scope(self._listing, self.partition_by, self.manifest, self._also)
        self._read(scope, self.sample)

    def _read(self, scope: Scope, sample: int | None) -> None:
        once, scope = scope.source, scope.repeated(self.job.repeat or 1)
        source, count = scope.source, None
        if self.manifest.partitions.keys() - {WHOLE} and WHOLE not in scope.spans:
            count = partial(self.published_ids.counts, scope=scope)
        id_spec = IdSpec.of(self.job, source)
        self.renderer = self._all_rows = RowRenderer(
            id_spec, source, self._ledger, self.job.key, count
        )
        self.renderer.check(self.job)
        self.renderer.skips = skips = Skips.of(self.job, once, self.renderer.used)
        self.columns = Columns(self.job, source.schema, self.renderer.prompted, self.partition_by)
        if sample is not None:
            draw = SampleDraw.of(self.renderer, self._ledger)
            among = skips.picked if skips else None
            source = once.sample(sample, draw.by(self.job), among).repeated(source.repeat)
            self.renderer = RowRenderer(id_spec, source, self._ledger, self.job.key)
            self.renderer.skips = skips
            scope = replace(scope, source=source, spans={WHOLE: range(source.rows)})
        self.scope, self.source = scope, source
