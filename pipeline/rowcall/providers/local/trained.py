"""A decision model that answers with a classifier from `rowcall train`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from rowcall.errors import JobError, Paused, ReasonCode
from rowcall.providers.exchange import Message, Question
from rowcall.providers.local.encoder import Vector
from rowcall.providers.local.picker import Decisions, EmbeddedDecider
from rowcall.providers.local.saved import SavedClassifier, checksum_of, file_checksum
from rowcall.providers.local.source import source_of


class TrainedClassifier(EmbeddedDecider):
    """The classifier in a folder, which must be the one that `checksum` stands for."""

    def __init__(self, folder: Path, checksum: str) -> None:
        try:
            self._saved = SavedClassifier.read(folder)
            embeddings = source_of(self._saved.description.embeddings).weights()
        except JobError as error:
            raise Paused(str(error), ReasonCode.MODEL) from error
        # Otherwise one classifier's answers would be stored under the ids of another.
        if checksum_of(folder) != checksum:
            raise Paused(
                f"The classifier in {folder} is not the one that the job was started with. Run the "
                "job again. On a cluster, first copy the folder to every worker.",
                ReasonCode.MODEL,
            )
        if file_checksum(embeddings) != self._saved.description.embeddings_sha256:
            raise Paused(
                f"The embedding model {embeddings} has changed since the classifier in {folder} "
                "was trained. Put the earlier model back, or train again.",
                ReasonCode.MODEL,
            )
        super().__init__(embeddings)

    def decide(
        self, vector: Vector, questions: Mapping[str, Question], examples: Sequence[Message]
    ) -> Decisions:
        description, kernel, weights = self._saved
        scores = kernel.scores_of_one(vector, weights)
        decisions, start = {}, 0
        for name, learnt in description.questions.items():
            end = start + len(learnt.options)
            if name in questions:
                probabilities = learnt.calibration.probabilities(scores[start:end]).tolist()
                by_option = dict(zip(learnt.options, probabilities, strict=True))
                decisions[name] = {option: by_option[option] for option in questions[name].options}
            start = end
        return decisions
