"""The folder that `rowcall train` writes: a description in JSON, and a file of arrays."""

from __future__ import annotations

import io
from collections.abc import Collection, Mapping
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Literal, NamedTuple
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rowcall.errors import JobError
from rowcall.providers.local.kernel import Kernel

DESCRIPTION, ARRAYS = "classifier.json", "classifier.npz"
_NAMES_SHOWN = 5


class Calibrator(BaseModel):
    """Turns one question's scores into probabilities.

    Scores are near 0 or 1. Each is bent, so that a small one may count for more, and then scaled.
    """

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    scale: float = Field(gt=0)
    bend: float = Field(gt=0)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        logits = self.scale * np.arcsinh(self.bend * scores.astype(float)) / np.arcsinh(self.bend)
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=-1, keepdims=True))


class LearntQuestion(BaseModel):
    """One question that a classifier answers. Each option has a column of the weights."""

    model_config = ConfigDict(extra="forbid")

    options: list[str] = Field(min_length=2)
    calibration: Calibrator


class Description(BaseModel):
    """What a classifier reads and answers."""

    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    embeddings: str  # the name of the embedded model that makes its vectors
    embeddings_sha256: str
    questions: dict[str, LearntQuestion]
    arrays_sha256: str = ""  # so that the description's own checksum stands for both files

    def require(self, asked: Mapping[str, Collection[str]], folder: str) -> None:
        """Raise JobError unless it has learnt each of these questions, with the same options."""
        for name, options in asked.items():
            if name not in self.questions:
                raise JobError(
                    f"The classifier in {folder} has not learnt '{name}', only "
                    f"{_some(self.questions)}. Give the job the fields that it was trained on, or "
                    "train it again."
                )
            learnt = self.questions[name].options
            extra = {"job": set(options) - set(learnt), "classifier": set(learnt) - set(options)}
            found = [f"only the {who} has {_some(sorted(x))}" for who, x in extra.items() if x]
            if found:
                raise JobError(
                    f"The labels of '{name}' are not those of the classifier in {folder}: "
                    f"{', and '.join(found)}. Give the job the same labels, or train it again."
                )


class SavedClassifier(NamedTuple):
    """All that is in a classifier's folder."""

    description: Description
    kernel: Kernel
    weights: np.ndarray  # a row for each example, and a column for each option of each question

    @classmethod
    def read(cls, folder: Path) -> SavedClassifier:
        """Load the classifier in a folder. Raises JobError if that is damaged."""
        description = read_description(folder)
        try:
            content = (folder / ARRAYS).read_bytes()
            if sha256(content).hexdigest() != description.arrays_sha256:
                raise _damaged(folder, f"{ARRAYS} is not the file that was saved")
            with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
                kernel, weights = Kernel(arrays["centre"], arrays["examples"]), arrays["weights"]
        except (OSError, ValueError, KeyError, BadZipFile) as error:
            raise _damaged(folder, f"{ARRAYS} is missing or cannot be read") from error
        options = sum(len(question.options) for question in description.questions.values())
        if weights.shape != (len(kernel.examples), options):
            raise _damaged(folder, f"the labels in {DESCRIPTION} do not fit {ARRAYS}")
        return cls(description, kernel, weights)

    def files(self) -> dict[str, bytes]:
        """The folder's files, by name. Equal classifiers give equal bytes."""
        arrays, kernel = io.BytesIO(), self.kernel
        np.savez(arrays, centre=kernel.centre, examples=kernel.examples, weights=self.weights)
        checksum = sha256(arrays.getvalue()).hexdigest()
        description = self.description.model_copy(update={"arrays_sha256": checksum})
        return {ARRAYS: arrays.getvalue(), DESCRIPTION: description.model_dump_json().encode()}


def checksum_of(folder: Path) -> str | None:
    """A digest of the classifier in a folder, or None if the folder has no part of one."""
    try:
        return file_checksum(folder / DESCRIPTION)
    except OSError:
        return "damaged" if any(folder.glob(ARRAYS)) else None


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def read_description(folder: Path) -> Description:
    try:
        return Description.model_validate_json((folder / DESCRIPTION).read_bytes())
    except OSError as error:
        raise _damaged(folder, f"{DESCRIPTION} is missing or cannot be read") from error
    except ValidationError as error:
        raise _damaged(folder, f"{DESCRIPTION} is not as this release writes it") from error


def _damaged(folder: Path, cause: str) -> JobError:
    return JobError(
        f"The classifier in {folder} is damaged: {cause}. Copy the whole folder again, or make it "
        "anew with `rowcall train`."
    )


def _some(names: Collection[str]) -> str:
    shown = ", ".join(f"'{name}'" for name in list(names)[:_NAMES_SHOWN])
    return shown if len(names) <= _NAMES_SHOWN else f"{shown} and {len(names) - _NAMES_SHOWN} more"
