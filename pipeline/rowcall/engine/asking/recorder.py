"""Turn what happens to rows into records, journal them, and count them."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from rowcall.askers import AnswerDetails
from rowcall.engine.output.probabilities import compact
from rowcall.engine.progress import Tally
from rowcall.engine.row import Row
from rowcall.errors import Failure
from rowcall.job import Job
from rowcall.providers import Usage
from rowcall.schema import MAX_ISSUES
from rowcall.storage import CodeDigest, Journal, Record, Status
from rowcall.storage.code import UNCHECKED
from rowcall.storage.records import encode_vector


class AskSpec(NamedTuple):
    """How some rows are to be asked, and what their records will say of that."""

    job: Job
    settings_hash: str
    code: CodeDigest = CodeDigest()


@dataclass(slots=True)
class RowCost:
    """What a row has taken since its last record."""

    elapsed_s: float = 0.0
    attempts: int = 0
    usage: Usage = field(default_factory=Usage)


class Recorder:
    """Writes the records of the rows that are asked under one spec."""

    def __init__(self, spec: AskSpec, journal: Journal, tally: Tally) -> None:
        self._journal, self._tally = journal, tally
        self._settings_hash, self.code = spec.settings_hash, spec.code

    async def record(
        self,
        row: Row,
        status: Status,
        cost: RowCost,
        details: AnswerDetails,
        *,
        answer: str | None = None,
        failure: Failure | None = None,
        step: str | None = None,
    ) -> None:
        """Return once the record would outlive this process."""
        reply, usage = details.reply, cost.usage
        record = Record(
            row.id,
            status,
            time.time_ns() // 1000,
            cost.elapsed_s,
            cost.attempts,
            usage.input_tokens,
            usage.output_tokens,
            usage.cached_tokens,
            usage.reasoning_tokens,
            usage.cost_usd,
            self._settings_hash,
            model=(reply.model or None) if reply else None,
            response=details.response or (reply.text if reply else None),
            answer=answer,
            replaces=row.replaces,
            reasoning=details.reasoning,
            transcript=_json(details.transcript),
            logprobs=_json(details.logprobs),
            probabilities=details.probabilities and compact(details.probabilities),
            refused_calls=details.refused_calls,
            tools=self.code.tools,
            validators=self.code.validators or UNCHECKED,
            step=step,
            key_hash=row.key_hash,
            vector=None if details.vector is None else encode_vector(details.vector),
        )
        if details.dropped:
            issues = [issue._asdict() for issue in details.dropped[:MAX_ISSUES]]
            record = record._replace(dropped_items=len(details.dropped), issues=issues)
        if failure:
            record = record._replace(
                kind=failure.kind.value,
                message=str(failure),
                http_status=failure.status,
                issues=[issue._asdict() for issue in failure.issues],
            )
        self._tally.usage.add(usage)
        await self.append(record)

    async def append(self, record: Record) -> None:
        await self._journal.append(record)
        self._tally.count(record.status)


class NullRecorder(Recorder):
    """Keeps nothing, for a single call outside any job."""

    def __init__(self) -> None:
        self.code = CodeDigest()

    async def record(self, *values: Any, **parts: Any) -> None:
        pass


def _json(value: object) -> str | None:
    return None if value is None else orjson.dumps(value).decode()
