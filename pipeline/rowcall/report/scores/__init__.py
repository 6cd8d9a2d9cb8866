"""How right a job's labels are, against gold."""

from rowcall.report.scores.evaluate import DEFAULT_TARGET, compare, evaluate
from rowcall.report.scores.gold import Gold
from rowcall.report.scores.results import (
    Bin,
    Calibration,
    Comparison,
    Confusion,
    Cut,
    Difference,
    LabelScore,
    Mistake,
    Score,
)
from rowcall.report.scores.text import describe_comparison, describe_score
from rowcall.report.scores.variant import find_runs

__all__ = [
    "DEFAULT_TARGET",
    "Bin",
    "Calibration",
    "Comparison",
    "Confusion",
    "Cut",
    "Difference",
    "Gold",
    "LabelScore",
    "Mistake",
    "Score",
    "compare",
    "describe_comparison",
    "describe_score",
    "evaluate",
    "find_runs",
]
