"""Pick each field's label by which meaning lies nearest to the row's text."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import orjson

from rowcall.errors import Failure, Kind
from rowcall.providers.exchange import Exchange, Message, Reply, Request, Usage
from rowcall.providers.local.encoder import Encoder, Vector, unit
from rowcall.schema import Shape

MAX_CHARS = 200_000  # a few seconds of work, and far more text than one vector can stand for
_MEANING_WEIGHT = 3  # in examples: one example is a poor picture of a whole label


class _Field(NamedTuple):
    name: str
    labels: list[Any]
    vectors: Vector  # a row for each label


class Picker:
    def __init__(self, weights: Path) -> None:
        self._encoder = Encoder(weights)
        self._threads = ThreadPoolExecutor(os.cpu_count(), "rowcall-picker")
        self._fields = lru_cache(maxsize=8)(self._embed_fields)
        self._fields_lock = Lock()  # or every thread would embed the labels at the start

    async def send(self, request: Request) -> Exchange:
        loop = asyncio.get_running_loop()
        return Exchange(await loop.run_in_executor(self._threads, self._answer, request), {})

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _answer(self, request: Request) -> Reply | Failure:
        assert request.shape is not None, "`check` refuses a job without labels"
        *examples, row = request.messages
        text = row.text
        if row.attachments:
            return Failure(Kind.REJECTED, "The label picker reads only text. Use a chat model.")
        if len(text) > MAX_CHARS:
            return Failure(
                Kind.REJECTED,
                f"The prompt has {len(text):,} characters, and the label picker reads up to "
                f"{MAX_CHARS:,}. Shorten it, as with {{{{ text | truncate(2000) }}}}.",
            )
        try:
            vector, tokens = self._encoder.embed(text)
        except TypeError:  # the tokenizer's word for a lone surrogate
            return Failure(Kind.INPUT, "The prompt is not valid Unicode.")
        with self._fields_lock:
            fields = self._fields(request.shape, tuple(examples))
        picks = {name: labels[(vectors @ vector).argmax()] for name, labels, vectors in fields}
        answer = orjson.dumps(picks).decode()
        try:
            request.shape.accept(answer)
        except Failure as broken_rule:
            # Final, because a re-ask would have the picker label the feedback and not the row.
            return broken_rule
        return Reply(answer, "", Usage(input_tokens=tokens))

    def _embed_fields(self, shape: Shape, examples: Sequence[Message]) -> list[_Field]:
        """Each label's vector is a weighted mean of its meaning's and its worked examples'."""
        worked = [
            (self._encoder.embed(asked.text)[0], orjson.loads(answered.text))
            for asked, answered in zip(examples[::2], examples[1::2], strict=True)
        ]
        fields = []
        for name, meanings in shape.choices.items():
            sums = {
                label: _MEANING_WEIGHT * self._embed_label(label, meaning)
                for label, meaning in meanings.items()
            }
            for vector, answer in worked:
                label = answer.get(name) if isinstance(answer, Mapping) else answer
                if label in sums:  # an optional field may have been left out
                    sums[label] = sums[label] + vector
            fields.append(_Field(name, list(sums), np.stack([unit(v) for v in sums.values()])))
        return fields

    def _embed_label(self, label: Any, meaning: str | None) -> Vector:
        words = str(label).replace("_", " ")
        return self._encoder.embed(f"{words}: {meaning}" if meaning else words)[0]
