"""A job's models and askers, and the requests with which its rows begin."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby

import orjson

from rowcall.askers import AnswerDetails, ChatAsker, Pacer
from rowcall.engine.asking.driver import Arrival, ModelRoute
from rowcall.engine.asking.packs import packer_for
from rowcall.engine.asking.recorder import AskSpec, Recorder, RowCost
from rowcall.engine.attachments import stand_in
from rowcall.engine.row import Row
from rowcall.errors import Failure, Kind, Paused, ReasonCode
from rowcall.job import digest
from rowcall.providers import Attachment, Reply, Request
from rowcall.storage import Record


class Routes:
    """All that it takes to ask a job's rows, wherever the requests go. It imports the job's code.

    Rows travel in groups. A group of several shares its first request, as a pack does.
    """

    def __init__(self, spec: AskSpec, pacer: Pacer | None = None) -> None:
        job = self._job = spec.job
        self._packer = packer_for(job)
        asked = job.identity() | {"prompt": job.prompt, "tool_specs": spec.code.tools}
        self.all: list[ModelRoute] = []
        for model in job.models.values():
            name = digest(asked | {"route": model.identity(), "place": len(self.all)}).hex()[:8]
            asker = job.asker(model, pacer)
            if self._packer and not self.all:
                model = self._packer.with_room(model)
            self.all.append(ModelRoute(name, model, asker, job.runs_code))

    @property
    def usual_requests(self) -> int:
        """How many requests a row takes if no answer is wrong."""
        return self._job.samples * (2 if self._job.tools else 1)

    def groups(self, rows: Sequence[Row]) -> Iterable[Sequence[Row]]:
        """The rows in order, grouped by the request that they share. A begun row shares none."""
        if self._packer is None:
            yield from zip(rows)
            return
        for begun, alike in groupby(rows, lambda row: bool(row.steps or row.stored)):
            run = list(alike)
            yield from zip(run) if begun else self._packer.packs(run)

    def opening(
        self, group: Sequence[Row], route: int = 0, files: Sequence[Attachment] = ()
    ) -> Request:
        """A group's first request. Without `files`, stand-ins take the attachments' place."""
        if self._packer and len(group) > 1:
            return self._packer.request(group)
        row = group[0]
        if row.files and not files:
            files = list(map(stand_in, row.files))
        return self.all[route].opening(row, files)

    def share_out(self, group: Sequence[Row], whole: Arrival) -> list[Arrival]:
        """Each row's part of the outcome of a request that several rows shared."""
        assert self._packer, "only a packer makes such groups"
        step = self.all[0].shared_step
        parts = self._packer.unpack(group, whole.outcome)
        return [Arrival(step, part, whole.attempts, whole.elapsed_s) for part in parts]

    def regroup(self, left: Sequence[Row], outcome: Reply | Failure) -> Iterable[Sequence[Row]]:
        """The groups in which to ask again the rows that a shared request left unanswered."""
        assert self._packer, "only a packer makes such groups"
        return self._packer.regroup(left, outcome)

    async def recheck(self, row: Row, recorder: Recorder) -> None:
        """Put a stored answer to the validators as they are now, and record their verdict."""
        assert row.stored, "only such a row is checked again"
        record = Record(*orjson.loads(row.stored))
        record = record._replace(replaces=row.replaces, validators=recorder.code.validators)
        cells = orjson.loads(row.cells) if row.cells else {}
        try:
            answer, _ = await self._checker.accept(record.response or record.answer or "", cells)
        except Failure as failure:
            if failure.kind is Kind.CRASH:  # which says nothing of the answer
                raise Paused(
                    f"A validator raised on the stored answer of row {row.name(self._job.repeat)}, "
                    "so the answers cannot be checked again. Mend it; no answer is lost.",
                    ReasonCode.BAD_JOB,
                ) from failure
            details = AnswerDetails()
            await recorder.record(row, "rejected", RowCost(), details, failure=failure)
        else:
            await recorder.append(record._replace(answer=answer))

    async def close(self) -> None:
        for route in self.all:
            await route.asker.close()

    @cached_property
    def _checker(self) -> ChatAsker:
        return self._job.chat_asker()
