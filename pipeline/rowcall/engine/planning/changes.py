"""What is different from the last run that published to the same place."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

import numpy as np

from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.planning.consent import Change, due_again, rewritten_input
from rowcall.engine.planning.ids import IdSpec
from rowcall.engine.planning.job_input import JobInput
from rowcall.engine.strategy import Strategy, StrategyFor, row_states
from rowcall.errors import JobError
from rowcall.job import Job, digest
from rowcall.storage import ANSWERED, NO_ID, STALE, CodeDigest, Index, Ledger

_IDS_AT_A_TIME = 65_536


class LastRun:
    """The latest run of a variant, or else of the main job, compared with the one that starts."""

    def __init__(
        self,
        job_input: JobInput,
        published: PublishedFiles,
        strategy: Strategy,
        strategy_for: StrategyFor,
    ) -> None:
        self._input, self._published, self._strategy_for = job_input, published, strategy_for
        self._strategy = strategy
        own = published.asked.read_json()
        self._last = published if own else PublishedFiles(published.ledger.output)
        self._note = own or self._last.asked.read_json()
        self._start = self._last.last_start()
        # Whether the published results are of earlier settings, which a run has begun to replace.
        self.backfilling = bool(own and own.get("backfilling"))
        # Whether edited validators may have rejected answers of which the user has not been told.
        self.unannounced = bool(self._note and self._note.get("unannounced"))

    @property
    def code(self) -> CodeDigest:
        """The digest of the tools and validators that the last run had."""
        return self._start.code if self._start else CodeDigest()

    def edits(self) -> list[str]:
        """The names of the changed settings that may make finished rows due again."""
        if self._note is None:
            return []
        old, new = IdSpec.model_validate(self._note), self._input.renderer.id_spec
        code = self._published.ledger.code
        differs = {
            "prompt": old.prompt != new.prompt,
            "system": old.system != new.system,
            "messages": old.messages != new.messages,
            "attach": [a.column for a in old.attach] != [a.column for a in new.attach],
            "dedupe": old.dedupe and not new.dedupe,
            "tools": self.code.tools not in (None, code.tools),
            "validators": self.code.validators not in (None, code.validators) or self.unannounced,
        }
        for setting, value in self._old_strategy.identity.items():
            differs[setting] = self._strategy.identity.get(setting) != value
        edits = [*self._changed_identity(), *(name for name, changed in differs.items() if changed)]
        if not edits and old.validated != new.validated:
            return ["validator_columns"]
        return list(dict.fromkeys(edits))

    def answered(self) -> np.ndarray:
        """For each row, whether it has an answer under the settings of the last run."""
        ledger = Ledger(self._published.ledger.output, self.code._replace(validators=None))
        renderer = self._input.renderer.under(IdSpec.model_validate(self._note))
        self._old_strategy.recall(renderer, ledger)
        states = row_states(self._old_strategy, Index(ledger))(renderer.ids())
        return np.asarray(states == ANSWERED)

    def change(self, index: Index) -> Change | None:
        """The change to report if finished rows are due again. Counting them reads the input."""
        due = partial(self._due, index)
        if not (settings := self.edits()):
            if self.backfilling:  # which has been agreed to already
                return None
            return rewritten_input(self._input, self._published, due)
        due_now = due()
        rows = int(self._strategy.needs_request(self.answered() & due_now).sum())
        if not rows and not self._old_prompt_fits():
            # Its old ids cannot be made again, so only the number of finished rows is known.
            summary = self._published.summary_file.read_json()
            rows = min(int(due_now.sum()), summary["ok"] if summary else 0)
        return due_again(" and ".join(settings), rows) if rows else None

    def require_same(self, index: Index) -> None:
        """Raise JobError if the rows' ids have changed, since a retry would find no failed row."""
        changed = self._changed_identity()
        settings = [name for name in self.edits() if name != "validators"]
        if not changed and settings and self.change(index):
            changed = settings
        if changed:
            raise JobError(
                f"{' and '.join(changed)} changed since the last run, so its failed rows are not "
                "this job's. Restore the job file and pass the change with --set, "
                "or use `rowcall run` to ask every row anew."
            )

    def remember(self) -> None:
        """Note this run's settings, for the next one to compare with."""
        note = self._input.renderer.id_spec.model_dump(mode="json")
        note |= {"identity": _hashes(self._input.job.identity()), "backfilling": self.backfilling}
        self._published.asked.write_json(note | {"unannounced": self.unannounced})

    def _due(self, index: Index) -> np.ndarray:
        ids, states_of = self._input.renderer.ids(), row_states(self._strategy, index)
        parts = np.array_split(ids, len(ids) // _IDS_AT_A_TIME + 1)
        return np.concatenate([(states_of(some) < STALE) & (some != NO_ID) for some in parts])

    @cached_property
    def _old_strategy(self) -> Strategy:
        job = self._input.job
        if self._start and self._start.job != job.public():
            job = Job.from_stored(self._start.job)
        return self._strategy_for(job, self._last)

    def _old_prompt_fits(self) -> bool:
        try:
            IdSpec.model_validate(self._note).prompted(self._input.source.schema.names)
        except JobError:
            return False
        return True

    def _changed_identity(self) -> list[str]:
        new = _hashes(self._input.job.identity())
        old = self._note["identity"] if self._note else new
        return [name for name in old | new if old.get(name) != new.get(name)]


def _hashes(settings: dict[str, Any]) -> dict[str, str]:
    """A short hash of each setting, by its dotted name."""
    flat = {f"model.{name}": value for name, value in settings["model"].items()}
    flat |= {name: value for name, value in settings.items() if name != "model"}
    return {name: digest({name: value}).hex()[:16] for name, value in flat.items()}
