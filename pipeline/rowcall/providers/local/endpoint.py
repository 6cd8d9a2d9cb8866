"""An embedded model behind the same interface as a remote one."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from rowcall.errors import JobError, Paused
from rowcall.extras import require_extra
from rowcall.providers.exchange import Accounting, Exchange, Reply, Request
from rowcall.providers.local.chat import ChatServer
from rowcall.providers.local.encoder import Embedder
from rowcall.providers.local.picker import LabelPicker
from rowcall.providers.local.saved import SavedClassifier, read_description
from rowcall.providers.local.source import path_of, source_of
from rowcall.providers.local.trained import TrainedClassifier
from rowcall.providers.model import Model
from rowcall.schema import Shape

_CHARS_PER_TOKEN = 4
_REMOTE_ONLY = (
    "base_url",
    "api_key_env",
    "api_key_file",
    "sign_in",
    "extra_headers",
    "keep_alive",
    "price",
)


def check(model: Model, shape: Shape | None) -> None:
    """Raise `JobError` if the model cannot run here or cannot give such answers. No network."""
    require_extra("local")
    for setting in _REMOTE_ONLY:
        if getattr(model, setting) is not None:
            raise JobError(f"An embedded model has no setting '{setting}'. Remove it.", setting)
    chats = source_of(model.name).chats
    if model.checksum:
        if model.embeds:
            raise JobError(f"{model.name} is a classifier. To embed, use local/minilm.")
        SavedClassifier.read(_folder(model))
    elif model.embeds:
        if chats:
            raise JobError(f"{model.name} is a chat model. Use an embedding one, as local/minilm.")
    elif not chats:
        _require_labels(model.name, shape)


def check_questions(model: Model, options: Mapping[str, Collection[str]]) -> None:
    """Raise `JobError` unless a trained classifier has learnt these options, by question."""
    read_description(_folder(model)).require(options, model.name)


def _folder(model: Model) -> Path:
    if folder := path_of(model.name):
        return folder
    raise JobError("Only the folder of a trained classifier has a checksum. Remove it.", "checksum")


def _require_labels(name: str, shape: Shape | None) -> None:
    if shape is None:
        lack = "the job asks for free text. Add `fields`"
    elif others := [f"'{field}'" for field in shape.arrow.names if field not in shape.choices]:
        lack = f"there are none for {', '.join(others)}. Give every field labels"
    else:
        return
    if (path := path_of(name)) and not path.exists():  # it may be meant for a classifier
        raise JobError(f"There is no model at {path}. Put it there, or correct model.name.")
    raise JobError(
        f"local/{name} can only pick among labels, and {lack}, as in `team: [billing, bug]`. "
        "For other answers use a chat model: a GGUF file, or one from Ollama or a hosted provider. "
        "For a vector for each row, set model.api: embeddings."
    )


class EmbeddedEndpoint:
    """A model in this process. It is loaded at the first request, and not if there is none."""

    def __init__(self, model: Model, timeout_s: float) -> None:
        self.address = f"local/{model.name}"
        self.accounting = Accounting()
        self._model = model
        self._timeout_s = timeout_s
        self._loading: asyncio.Task[ChatServer | Embedder] | None = None

    def estimate(self, request: Request) -> int:
        chars = len(request.system or "") + sum(len(turn.text) for turn in request.messages)
        chars += sum(map(len, request.texts))
        return chars // _CHARS_PER_TOKEN

    async def send(self, request: Request) -> Exchange:
        if self._loading is None:
            self._loading = asyncio.create_task(self._load())
        loaded = await asyncio.shield(self._loading)  # all rows share it, so none may cancel it
        exchange = await loaded.send(request)
        if isinstance(reply := exchange.outcome, Reply):
            reply.model, reply.usage.cost_usd = self._model.name, 0.0
        return exchange

    async def close(self) -> None:
        if self._loading:
            with suppress(Paused):  # then nothing was loaded
                loaded = await self._loading
                await loaded.close()

    async def _load(self) -> ChatServer | Embedder:
        if checksum := self._model.checksum:
            return await asyncio.to_thread(TrainedClassifier, _folder(self._model), checksum)
        source = source_of(self._model.name)
        weights = await asyncio.to_thread(source.weights)
        if source.chats:
            return await ChatServer.start(weights, self._model, self._timeout_s)
        kind = Embedder if self._model.embeds else LabelPicker
        return await asyncio.to_thread(kind, weights)
