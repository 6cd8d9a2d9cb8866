"""The figures as Markdown, and their places in the docs."""

import os
import platform
import re
import time

from benchmarks.measures import MEASURES, Figures
from benchmarks.scenarios import SCENARIOS
from benchmarks.tools import OURS, TOOLS
from testbed import CHECKOUT


def sections(figures: Figures) -> dict[str, str]:
    """Markdown by the name of its marker."""
    tables = {name: _table(figures, name) for name in SCENARIOS if name in figures}
    return tables | {"wins": _wins(figures), "machine": _machine(figures)}


def fill(page: str, parts: dict[str, str]) -> str:
    """Put each part between `<!-- NAME -->` and `<!-- /NAME -->`."""

    def filled(found: re.Match[str]) -> str:
        name = found[1]
        return f"<!-- {name} -->\n{parts[name]}\n<!-- /{name} -->" if name in parts else found[0]

    return re.sub(r"<!-- (\w+) -->.*?<!-- /\1 -->", filled, page, flags=re.DOTALL)


def show(name: str, text: str, *, save: bool) -> None:
    """Print figures with their date and machine. With `save`, fill them in on the docs' page."""
    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}"
    text = f"{text}\n\nMeasured on {time.strftime('%F')} ({machine})."
    print(text)
    if save:
        page = CHECKOUT / "docs/benchmarks.md"
        page.write_text(fill(page.read_text(), {name: text}))


def table(header: list[str], *rows: list[str]) -> str:
    """A Markdown table of names, each followed by its figures."""
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def _table(figures: Figures, scenario: str) -> str:
    measures = [measure for measure in MEASURES if measure.scenario == scenario]
    lines = [["Tool", *(measure.title for measure in measures)]]
    for tool, _ in measures[0].ranking(figures):
        trial = figures[scenario][tool]
        name = f"{TOOLS[tool].title} {trial.version}"
        lines.append([name, *(measure.read(trial).text for measure in measures)])
    return table(*lines)


def _wins(figures: Figures) -> str:
    lines = []
    for measure in MEASURES:
        ranking = measure.ranking(figures)
        if ours := dict(ranking).get(OURS):
            ahead = ranking[: ranking.index((OURS, ours))]
            if names := [TOOLS[t].title for t, got in ahead if got.sound and got.text != ours.text]:
                lines.append(f"- {measure.title} ({measure.scenario}): {', '.join(names)}.")
    return "\n".join(lines) or "In these runs, no other tool is ahead on any measure above."


def _machine(figures: Figures) -> str:
    runs = {(t.date, t.machine) for trials in figures.values() for t in trials.values()}
    return "Measured on " + "; ".join(f"{day} ({machine})" for day, machine in sorted(runs)) + "."
