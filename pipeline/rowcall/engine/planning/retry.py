"""Which rows `retry` sends."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from rowcall.engine.output.lookup import rows_meeting, rows_with_keys
from rowcall.engine.partitions.scope import Scope
from rowcall.engine.planning.ids import RowRenderer
from rowcall.engine.planning.job_input import JobInput
from rowcall.engine.planning.plan import Selector
from rowcall.errors import JobError, Kind
from rowcall.job import Job, digest
from rowcall.storage import ANSWERED, FAILED, NO_ID, Ledger, PublishedTable
from rowcall.storage.published import WHOLE
from rowcall.storage.records import UNNUMBERED, LatestRuns

log = logging.getLogger(__name__)
_KEYS_AT_A_TIME = 65_536

# The settings that a retry may not change. They say what the rows are, or what an `ok` answer is.
FIXED_IN_RETRY: tuple[str, ...] = (
    "input", "read", "where", "attach", "accumulate", "partition_by", "split", "output",
    "fields", "json_schema", "questions", "validation", "validator_columns", "messages", "repeat",
)  # fmt: skip


@dataclass(frozen=True)
class Retry:
    """A request to send some rows again: failed ones, or with `where`, answered ones."""

    asked: Job  # how to ask this time; answers are still stored under the job itself
    kinds: Sequence[Kind] = ()
    indices: Sequence[int] = ()
    where: str | None = None
    keys: Sequence[str] = ()

    def partitions(self, job_input: JobInput, results: PublishedTable) -> set[str]:
        """Of the partitions that a run would leave alone, those that may have rows to send."""
        notes, column = job_input.scope.untouched, job_input.columns.key_in_results
        # With `dedupe`, a new answer changes the rows that share it, wherever they are.
        if WHOLE in notes or job_input.job.dedupe or not notes:
            return set(notes)
        if self.keys and column:
            return set(rows_with_keys(results, column, self.keys))
        found = set(rows_meeting(results, self.where)) if self.where else set()
        return found | {
            name for name, n in notes.items() if set(self._kinds) & set(n.summary.failures)
        }

    def check(self, job_input: JobInput) -> None:
        """Raise JobError unless the answers could stand as the job's own."""
        job, renderer = job_input.job, job_input.renderer
        if self.indices and job_input.partition_by:
            raise JobError("An index counts within a partition, so it names no one row. Use --key.")
        fixed = FIXED_IN_RETRY
        if not job.validators:  # rows then carry no cells for them
            fixed += ("validators",)
        if renderer.id_spec.system or self.asked.system_template(renderer.source.schema.names):
            fixed += ("system",)  # a row's own system text is part of its id
        for name in fixed:
            if getattr(self.asked, name) != getattr(job, name):
                raise JobError(
                    f"A retry cannot change `{name.removeprefix('json_')}`, since its answers join "
                    "the others in one table. Change it in the job file, and use `rowcall run`."
                )
        if self.asked.model.embedding_identity() != job.model.embedding_identity():
            raise JobError(
                "A retry cannot change an embedding model, since two models' vectors cannot be "
                "compared. Change it in the job file, and use `rowcall run`."
            )
        rows = renderer.source.repeated(1).rows
        for index in self.indices:
            if not 0 <= index < rows:
                raise JobError(f"There is no row {index}: the input has {rows:,}, counted from 0.")
        if self.asked.prompt != job.prompt:
            self._check_wording(renderer)

    def matching(
        self, ledger: Ledger, results: PublishedTable, scope: Scope, ids: np.ndarray, run: int
    ) -> np.ndarray:
        """The rows that `where` picks from these results, whose answers are stored under `ids`.

        If this same retry was cut short, the rows that it has already replaced are left out.
        """
        picked, places = np.empty(0, np.int64), np.empty(0, np.int64)
        repeat = scope.source.repeat
        for partition, rows in rows_meeting(results, str(self.where)).items():
            if span := scope.spans.get(partition):
                in_span = rows.indices * repeat + rows.places % repeat
                picked = np.append(picked, span.start + in_span)
                places = np.append(places, span.start + rows.places)
        noted = ledger.paths.retry(self._name).read_json() or []
        earlier = [UNNUMBERED] if isinstance(noted, str) else noted
        ledger.paths.retry(self._name).write_json([*earlier, run])
        if not earlier:
            return picked
        replaced = np.isin(ids[places], _answered_in(earlier, ledger))
        return np.asarray(picked[~replaced])

    def selector(self, matching: np.ndarray, job_input: JobInput) -> Selector:
        """Picks the failed rows of the wanted kinds, and the answered ones that are `matching`."""
        failures, names = [FAILED[kind] for kind in self._kinds], self._named_rows(job_input)

        def select(indices: np.ndarray, states: np.ndarray) -> np.ndarray:
            low, high = np.searchsorted(matching, [indices[0], indices[-1] + 1])
            chosen = np.isin(states, failures)
            chosen |= np.isin(indices, matching[low:high]) & (states == ANSWERED)
            if not names:
                return chosen
            rows = indices // job_input.source.repeat
            named = np.isin(rows, list(names))
            if not self.where:
                unsent = named & ~np.isin(rows, rows[chosen])
                for index, state in dict(zip(rows[unsent], states[unsent], strict=True)).items():
                    _tell_of_unsent(*names[index], state)
            return np.asarray(chosen & named)

        return select

    def finished(self, ledger: Ledger) -> None:
        """Forget which runs worked on this `where`, so that the same retry starts afresh."""
        if self.where:
            ledger.paths.retry(self._name).delete()

    @property
    def _kinds(self) -> Sequence[Kind]:
        return self.kinds or (() if self.where else tuple(Kind))

    def _named_rows(self, job_input: JobInput) -> dict[int, tuple[str, str]]:
        """The rows that `indices` and `keys` name, each with its name and how to ask it again."""
        named = {index: (str(index), f'--where "_index = {index}"') for index in self.indices}
        if not self.keys:
            return named
        if (column := job_input.job.key) is None:
            raise JobError("--key: The job has no `key`. Add one, or use --index.")
        wanted, found = set(self.keys), set()
        for rows in job_input.source.repeated(1).own_rows([column], _KEYS_AT_A_TIME):
            for index, key in zip(rows.indices.tolist(), rows.keys(column), strict=True):
                if key is not None and key in wanted:
                    named[index] = (key, f"--key {shlex.quote(key)} --where true")
                    found.add(key)
        if missing := wanted - found:
            raise JobError(f"--key: No row has the {column} '{min(missing)}'.")
        return named

    @property
    def _name(self) -> str:
        return digest({"where": self.where, "asking": self.asked.asking()}).hex()[:16]

    def _check_wording(self, renderer: RowRenderer) -> None:
        """Raise JobError if the retry's prompt says more about a row than the job's own does.

        Ids come from the job's own prompt, so such answers could go to the wrong rows.
        """
        remedy = "Put the new prompt in the job file, and use `rowcall run`."
        known = {*renderer.prompted, *renderer.id_spec.validated}
        known |= {attach.column for attach in renderer.id_spec.attach}
        for column in self.asked.template.columns(renderer.source.schema.names):
            if column not in known:
                raise JobError(
                    f"A retry's prompt cannot use '{column}', which the job's own does not. Its "
                    f"answers would be taken for those of rows with another '{column}'. {remedy}"
                )
        pairs = [np.empty((0, 2), np.int64)]
        for chunk in renderer.chunks(self.asked.prompt):
            reworded = [hash(p) if isinstance(p, str) else 0 for p in chunk.reworded or ()]
            # Equal rows' ids differ only in their second half.
            both = np.column_stack([chunk.ids.view("<i8")[::2], reworded])
            pairs.append(both[(chunk.ids != NO_ID) & (both[:, 1] != 0)])
        distinct = np.unique(np.concatenate(pairs), axis=0)
        if len(np.unique(distinct[:, 0])) < len(distinct):
            raise JobError(
                "The retry's prompt tells apart rows that the job's own does not, so their answers "
                f"could be swapped. {remedy}"
            )


def _answered_in(runs: Sequence[int], ledger: Ledger) -> np.ndarray:
    """The ids of the rows whose present answer is one that these runs asked for."""
    records = ledger.read(("id", "status", "replaces"))
    since = (pc.field("replaces") >= min(runs)) & (pc.field("status") == "ok")
    latest = LatestRuns(table.filter(since) for table in records)
    return np.asarray(latest.ids[np.isin(latest.runs, runs)])


def _tell_of_unsent(name: str, options: str, state: int) -> None:
    if state == ANSWERED:
        log.warning(f"Row {name} is ok. To ask it again, use {options}.")
    elif state < ANSWERED:
        log.warning(f"Row {name} has not failed at the model. `rowcall run` sends it.")
    else:
        log.warning(f"Row {name} failed in another way than --kind says, and is not sent.")
