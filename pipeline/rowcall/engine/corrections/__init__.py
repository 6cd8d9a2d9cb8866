"""People's answers, which replace the model's in the results. See docs/howto/check-labels.md."""

from rowcall.engine.corrections.entries import Correction, Corrections
from rowcall.engine.corrections.file import CorrectionConflict, CorrectionsFile
from rowcall.engine.corrections.overlay import CORRECTED, ORIGINAL, model_answers
from rowcall.engine.corrections.seen import seen_digest

__all__ = [
    "CORRECTED",
    "ORIGINAL",
    "Correction",
    "CorrectionConflict",
    "Corrections",
    "CorrectionsFile",
    "model_answers",
    "seen_digest",
]
