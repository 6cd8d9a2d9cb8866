"""A decision model that weighs each option by how near its meaning lies to the row's text.

The probabilities are a softmax over the cosines between the row's vector and each option's. An
option's vector is that of `label: meaning`, pulled towards the label's worked examples.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np
import orjson

from rowcall.errors import Failure, Kind
from rowcall.providers.exchange import Message, Question, Reply, Request, Usage
from rowcall.providers.local.encoder import Embedder, Vector, unit

MAX_CHARS = 200_000  # a few seconds of work, and far more text than one vector can stand for
_MEANING_WEIGHT = 3  # in examples: one example is a poor picture of a whole label
# Cosines are multiplied by this before the softmax. It was fitted on CLINC150 and BANKING77.
_SHARPNESS = 20.0
_VECTORS_KEPT = 16_384  # about 25 MB

Meanings = tuple[tuple[str, str | None], ...]  # each option with its meaning
Decisions = dict[str, dict[str, float]]  # each option's probability, by question


class _Options(NamedTuple):
    """The embedded options of one question."""

    question: str
    names: list[str]
    vectors: Vector  # a row for each option

    def probabilities(self, passage: Vector) -> dict[str, float]:
        weights = np.exp(_SHARPNESS * (self.vectors @ passage).astype(float))
        return dict(zip(self.names, (weights / weights.sum()).tolist(), strict=True))


class EmbeddedDecider(Embedder, ABC):
    """An embedded decision model, which answers from the vector of the row's text."""

    def answer(self, request: Request) -> Reply | Failure:
        *examples, row = request.messages
        text = row.text
        if not request.questions or request.tools:
            return Failure(Kind.REJECTED, "This model only picks labels. Use a chat model.")
        if row.attachments:
            return Failure(Kind.REJECTED, "This model reads only text. Use a chat model.")
        if len(text) > MAX_CHARS:
            return Failure(
                Kind.REJECTED,
                f"The prompt has {len(text):,} characters, and this model reads up to "
                f"{MAX_CHARS:,}. Shorten it, as with {{{{ text | truncate(2000) }}}}.",
            )
        try:
            vector, tokens = self._encoder.embed(text)
        except TypeError:  # the tokenizer's word for a lone surrogate
            return Failure(Kind.INPUT, "The prompt is not valid Unicode.")
        decisions = self.decide(vector, request.questions, examples)
        return Reply("", "", Usage(input_tokens=tokens), decisions=decisions)

    @abstractmethod
    def decide(
        self, vector: Vector, questions: Mapping[str, Question], examples: Sequence[Message]
    ) -> Decisions:
        """Weigh each question's options for one row. It runs in a thread."""


class LabelPicker(EmbeddedDecider):
    """Picks the option nearest in meaning to the row.

    Earlier messages are worked examples, each answered by JSON of its options by question.
    """

    def __init__(self, weights: Path) -> None:
        super().__init__(weights)
        self._options = lru_cache(maxsize=8)(self._embed_options)
        # For rows with examples of their own, which share only the meanings and some examples.
        self._vector = lru_cache(maxsize=_VECTORS_KEPT)(lambda text: self._encoder.embed(text)[0])
        self._options_lock = Lock()  # or every thread would embed the options at the start

    def decide(
        self, vector: Vector, questions: Mapping[str, Question], examples: Sequence[Message]
    ) -> Decisions:
        asked = tuple((name, tuple(q.options.items())) for name, q in questions.items())
        with self._options_lock:
            embedded = self._options(asked, tuple(examples))
        return {options.question: options.probabilities(vector) for options in embedded}

    def _embed_options(
        self, questions: Sequence[tuple[str, Meanings]], examples: Sequence[Message]
    ) -> list[_Options]:
        """Embed each option, as a weighted mean of its meaning and its worked examples."""
        worked = [
            (self._vector(asked.text), orjson.loads(answered.text))
            for asked, answered in zip(examples[::2], examples[1::2], strict=True)
        ]
        embedded = []
        for question, meanings in questions:
            sums = {
                option: _MEANING_WEIGHT * self._embed_option(option, meaning)
                for option, meaning in meanings
            }
            for vector, right in worked:
                if (option := right.get(question)) in sums:  # an optional field may be left out
                    sums[option] = sums[option] + vector
            vectors = np.stack([unit(vector) for vector in sums.values()])
            embedded.append(_Options(question, list(sums), vectors))
        return embedded

    def _embed_option(self, option: str, meaning: str | None) -> Vector:
        words = option.replace("_", " ")
        return self._vector(f"{words}: {meaning}" if meaning else words)
