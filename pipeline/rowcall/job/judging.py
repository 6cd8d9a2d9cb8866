"""The settings that put a probability on each label."""

from __future__ import annotations

from rowcall.job.asking import Asking


class Judging(Asking):
    @property
    def gives_probabilities(self) -> bool:
        return False
