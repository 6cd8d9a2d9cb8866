"""The pieces of Markdown that the pages share."""

import re
from collections.abc import Iterable, Sequence


def code_list(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def first_sentence(docstring: str) -> str:
    return re.split(r"(?<=\.) (?=[A-Z`])", " ".join(docstring.split()))[0]
