"""Read what one run published, as far as scoring needs it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cached_property

import polars as pl
import pyarrow as pa

from rowcall.engine.corrections import CORRECTED, ORIGINAL
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.partitions.names import renamed
from rowcall.engine.planning.job_input import JobInput
from rowcall.errors import JobError, suggest
from rowcall.inputs import REPEAT, Source
from rowcall.job import Job
from rowcall.job.asking import CODE_SETTINGS
from rowcall.report.scores.fields import Field, fields_in
from rowcall.report.snapshot import warn_if_behind
from rowcall.report.tables import half_written, kept_columns, keys_of
from rowcall.storage import Location, PublishedTable
from rowcall.storage.overlap import overlapped
from rowcall.storage.parquet import open_parquet
from rowcall.storage.published import WHOLE, partition_values, whole_schema

log = logging.getLogger(__name__)

MAIN = "main"
INDEX = "_index"
# Columns that are added here: a row's place in the whole table, and the name of its partition.
PLACE, _PARTITION = "rowcall:place", "rowcall:partition"
_SPENDING = ("_status", "_cost", "_input_tokens", "_output_tokens", "_elapsed", "_attempts")


def find_runs(path: str, names: Sequence[str] = ()) -> list[PublishedFiles]:
    """The named variants of a job file or an output folder, or else just what the path names."""
    found = PublishedFiles.find(path)
    output = found.ledger.output
    # `main` is the plain run, unless a variant has taken that name.
    plain = None if PublishedFiles(output, MAIN).summary_file.is_file() else MAIN
    runs = [PublishedFiles(output, None if name == plain else name) for name in names] or [found]
    for published in runs:
        warn_if_behind(published)
    return runs


class Variant:
    """The results of the plain run or of one `--as NAME`, under the settings that it ran with."""

    def __init__(self, published: PublishedFiles) -> None:
        self.name, self.published = published.name or MAIN, published
        settings = published.summary().job
        # A run from Python may have had functions that no name stands for. Scoring needs none.
        self.job = Job.from_stored({k: v for k, v in settings.items() if k not in CODE_SETTINGS})
        self.partitioned = published.results.partitioned
        results = self._first_repeats(published.results)
        if (self.job.repeat or 1) > 1:
            log.warning(f"Of each row's repeats in '{self.name}', only the first is scored.")
        self.kept = kept_columns(results.collect_schema().names(), self.job.answer_columns)
        self._results = results.with_row_index(PLACE)
        self._schema = self._results.collect_schema()
        self._fields = self.job.answer_columns
        self._wanted: pl.Series | None = None  # places; None for all
        self._row_name = [_PARTITION, INDEX] if self.partitioned else [INDEX]
        self.rows = self._read(PLACE, *self._row_name, *_SPENDING)

    @cached_property
    def source(self) -> Source:
        """The job's input as it is now, in the order of these rows. Raises JobError."""
        job = self.job
        if not self.partitioned:  # a sample has no partitions
            job = job.model_copy(update={"partition_by": []})
        return JobInput(job, self.published).source.repeated(1)

    @property
    def identifying(self) -> list[str]:
        """The kept input columns that say which row is which."""
        # A partition's columns are left out, since publishing turns an empty text in them to null.
        names = {self.job.key, *(set(self.job.template.variables) - set(self.job.partition_by))}
        return [name for name in self.kept if name in names] or list(self.kept)

    def narrow(self, wanted: pl.Series) -> None:
        """From now on, have only the rows at these places, in this order."""
        self._wanted, self.rows = wanted, self.rows[wanted]

    def inputs(self, names: Sequence[str]) -> pl.DataFrame:
        """Kept columns, under the input's own names."""
        return self._read(*(self._column(self.kept[name]).alias(name) for name in names))

    def columns(self, names: Sequence[str]) -> pl.DataFrame:
        """Read these columns as they were published, leaving out any that the results lack."""
        return self._read(*(self._column(name) for name in names if name in self._schema))

    def answers(self, field: str) -> pl.Series:
        """The model's own answers to a field, also where a person has corrected them."""
        return self._read(self._field(field).values.alias(field)).to_series()

    def is_list(self, field: str) -> bool:
        return self._field(field).is_list

    def _field(self, path: str) -> Field:
        known = fields_in({name: self._as_given(name) for name in self._fields}, self._schema)
        if path not in known:
            raise JobError(f"The run '{self.name}' has no field '{path}'. {suggest(path, known)}")
        return known[path]

    def _as_given(self, name: str) -> pl.Expr:
        if not (self.job.corrections and ORIGINAL in self._schema):
            return self._column(name)
        given = pl.col(ORIGINAL).struct[self._fields.index(name)]
        return pl.when(CORRECTED).then(given).otherwise(self._column(name))

    def chosen(self, field: str) -> pl.DataFrame:
        """For each row, the `option` chosen for a field and its `p`. Both may be null."""
        rows = self.rows.lazy().select(self._row_name)
        if not self.published.probabilities.exists():
            nothing = {"option": pl.lit(None, pl.String), "p": pl.lit(None, pl.Float64)}
            return rows.with_columns(**nothing).collect()
        lines = self._first_repeats(self.published.probabilities)
        lines = lines.filter("chosen", pl.col("field") == field).select(
            *self._row_name, "option", "p"
        )
        return rows.join(lines, on=self._row_name, how="left", maintain_order="left").collect()

    def keys(self, places: Sequence[int]) -> dict[int, str | None]:
        """The keys of some rows, if their indices do not name them."""
        if not (self.partitioned and self.job.key):
            return {}
        found = self._at(places, [self.kept[self.job.key]]).to_arrow()
        return dict(zip(found[PLACE].to_pylist(), keys_of(found, found.field(1).name), strict=True))

    def texts(self, places: Sequence[int]) -> dict[int, str]:
        """What some rows were about: the longest of their prompted text columns."""
        columns = [
            column
            for name, column in self.kept.items()
            if name in self.job.template.variables and self._schema[column] == pl.String
        ]
        rows = self._at(places, columns).rows()
        return {place: max(filter(None, cells), key=len) for place, *cells in rows if any(cells)}

    def _first_repeats(self, table: PublishedTable) -> pl.LazyFrame:
        """A table without later repeats. Every interval and test takes rows to be independent."""
        lines = _scan(table, self.job.partition_by)
        return lines.filter(pl.col(REPEAT) == 0) if self.job.repeat else lines

    def _at(self, places: Sequence[int], columns: Sequence[str]) -> pl.DataFrame:
        wanted = self._results.filter(pl.col(PLACE).is_in(places))
        return wanted.select(PLACE, *map(self._column, columns)).collect()

    def _column(self, name: str) -> pl.Expr:
        """Select a column by position, since polars takes names such as `*` for patterns."""
        return pl.nth(self._schema.names().index(name))

    def _read(self, *columns: str | pl.Expr) -> pl.DataFrame:
        table = self._results.select(columns).collect()
        return table if self._wanted is None else table[self._wanted]


def align(variants: Sequence[Variant]) -> int:
    """Narrow the variants to the rows that they share, and return how many others there were."""
    if any(variant.partitioned for variant in variants):
        marks = row_hashes(_shared_cells(variants))
    else:
        marks = [variant.rows[INDEX] for variant in variants]
    shared = marks[0]
    for own in marks[1:]:
        shared = shared.filter(shared.is_in(own.implode()))
    for variant, own in zip(variants, marks, strict=True):
        variant.narrow(places_of(shared, own))
    first, *others = variants
    for other in others:
        identifying = dict.fromkeys(first.identifying + other.identifying)
        names = [name for name in identifying if name in first.kept and name in other.kept]
        if not (len(shared) and (not names or first.inputs(names).equals(other.inputs(names)))):
            raise JobError(
                f"'{first.name}' and '{other.name}' were published from different rows. Run both "
                "again on the same input: rows that have an answer cost nothing."
            )
    return pl.concat(marks).n_unique() - len(shared)


def _shared_cells(variants: Sequence[Variant]) -> list[pl.DataFrame]:
    """Each variant's cells in the identifying columns that all of them keep."""
    identifying = dict.fromkeys(name for variant in variants for name in variant.identifying)
    names = [name for name in identifying if all(name in each.kept for each in variants)]
    for variant in variants:
        if variant.partitioned and variant.job.key not in names:
            raise JobError(
                f"Under `partition_by`, rows are matched by their key, '{variant.job.key}', which "
                "not all of these results keep. Add it to `keep` and run again, at no cost."
            )
    return [variant.inputs(names) for variant in variants]


def row_hashes(tables: Sequence[pl.DataFrame]) -> list[pl.Series]:
    """For tables with the same columns, a number for each row that no other of its table has.

    The n-th row with certain cells gets the same number in each table, wherever it stands.
    """
    names = list(map(str, range(tables[0].width)))
    renamed = (table.rename(dict(zip(table.columns, names, strict=True))) for table in tables)
    hashes = pl.concat(renamed, how="vertical_relaxed").hash_rows().alias("cells").to_frame()
    mark = pl.struct("cells", earlier=pl.int_range(pl.len()).over("cells")).hash()
    marks, start = [], 0
    for table in tables:
        marks.append(hashes.slice(start, len(table)).select(mark).to_series())
        start += len(table)
    return marks


def places_of(wanted: pl.Series, marks: pl.Series) -> pl.Series:
    """Where each of the wanted marks is among `marks`, or null."""
    places = marks.alias("mark").to_frame().with_row_index(PLACE)
    rows = wanted.alias("mark").to_frame()
    return rows.join(places, on="mark", how="left", maintain_order="left")[PLACE]


def _scan(table: PublishedTable, by: Sequence[str]) -> pl.LazyFrame:
    """The table. If it has partitions, a last column has each row's, as the results name it."""
    try:
        files = table.files() or {WHOLE: table.file}
        contents = (
            list(overlapped(Location.read_bytes, files.values())) if table.file.remote else []
        )
        paths = [file.path for file in files.values()]
        scan = pl.scan_parquet(contents or paths, glob=False, hive_partitioning=False)
        scan.collect_schema()
        if WHOLE in files:
            return scan
        sources = map(pa.BufferReader, contents) if contents else map(Location.open, files.values())
        stored, values, sizes = None, [], []
        for file in map(open_parquet, sources):
            if stored is not None and file.schema_arrow != stored:
                raise half_written(table)
            stored = file.schema_arrow
            values.append(partition_values(stored))
            sizes.append(file.metadata.num_rows)
        names = pl.Series(_PARTITION, [renamed(name, by) for name in files])
        partitions = pl.DataFrame(pa.concat_tables(values)).with_columns(names)
    except (OSError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        raise JobError(
            f"Cannot read {table}. `rowcall run` writes it again, at no cost."
        ) from error
    # One scan of all the files is many times quicker than a scan of each with its own constants.
    numbers = pl.lit(pl.Series(sizes).cum_sum()).search_sorted(pl.col(PLACE), side="right")
    whole = scan.with_row_index(PLACE).with_columns(
        pl.lit(column).gather(numbers) for column in partitions
    )
    places = whole.collect_schema().names()
    return whole.select(pl.nth(places.index(n)) for n in [*whole_schema(stored).names, _PARTITION])
