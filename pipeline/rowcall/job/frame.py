"""The words that a template puts before and after every row."""

from __future__ import annotations

import re
from typing import NamedTuple


class Frame(NamedTuple):
    lead: str
    trail: str

    @classmethod
    def of(cls, template: str) -> Frame:
        return cls(
            re.split(r"{[{%#]", template)[0].rstrip(), re.split(r"[}%#]}", template)[-1].strip()
        )

    def inside(self, prompt: str) -> str:
        """The part of a prompt that is the row's own."""
        return prompt.removeprefix(self.lead).strip().removesuffix(self.trail).strip() or prompt
