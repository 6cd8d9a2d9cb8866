"""The columns that decide which rows a sample draws, so that it draws the same ones each time."""

from __future__ import annotations

from pydantic import BaseModel

from rowcall.engine.planning.ids import RowRenderer
from rowcall.inputs import folded
from rowcall.job import Job
from rowcall.storage import Ledger


class SampleDraw(BaseModel):
    """How samples are drawn. The first sample stores it, so every variant draws the same rows."""

    columns: list[str]  # for a job with no key: those that its requests were then made from
    # Release 0.1 drew by position. Its samples and trials of packs are paid for, so they stay for
    # as long as the input has this many rows.
    by_position_at: int | None = None

    @classmethod
    def of(cls, renderer: RowRenderer, ledger: Ledger) -> SampleDraw:
        rows, known = renderer.source.repeated(1).rows, renderer.source.schema.names
        used = sorted(renderer.used)
        if renderer.source.files_folder and not renderer.attacher:
            used = [name for name in known if folded(name) == "name"]  # so that no file is opened
        if note := ledger.paths.sample_draw.read_json():
            draw = cls.model_validate(note)
            return cls(
                columns=draw.columns if set(draw.columns) <= set(known) else used,
                by_position_at=rows if draw.by_position_at == rows else None,
            )
        starts = (file.read_json() for file in ledger.paths.started.files())
        drawn = any(start["sample"] or start["job"].get("pack") == "auto" for start in starts)
        return cls(columns=used, by_position_at=rows if drawn else None)

    def by(self, job: Job) -> list[str]:
        """The columns whose values decide the draw, or none to draw by position."""
        if self.by_position_at is not None:
            return []
        return [job.key] if job.key else self.columns

    def store(self, ledger: Ledger) -> None:
        ledger.paths.sample_draw.write_json(self.model_dump(mode="json"))
