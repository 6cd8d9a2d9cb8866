"""The benchmark command still works. The other tools are large, so only rowcall is run."""

import json
import sys
from xml.etree import ElementTree

from tests.support.provider import CHECKOUT


def test_a_tiny_benchmark_saves_figures_draws_the_chart_and_fills_the_docs(rig):
    flags = ["--tiny", rig.folder, "--tool", "rowcall", "--scenario", "crash"]
    run = rig.start(sys.executable, "-m", "benchmarks", *flags, cwd=CHECKOUT).exits(0)
    trial = json.loads((rig.folder / "benchmarks/figures.json").read_text())["crash"]["rowcall"]
    assert trial["right"] == trial["rows"] == trial["rows_answered"]
    [line] = (line for line in run.stdout.splitlines() if line.startswith("| rowcall"))
    assert line in (rig.folder / "docs/benchmarks.md").read_text()
    assert "rowcall" in ElementTree.parse(rig.folder / "docs/benchmarks.svg").getroot().itertext()
