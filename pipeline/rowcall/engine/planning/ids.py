"""Give each row the id under which its answer is stored.

An id is a fingerprint of the job's identity and of the row's rendered prompt, attachments,
validated cells, own system text and turns, and `_repeat`. The n-th of several equal rows has n
mixed in, so that each has an answer of its own, unless the job dedupes. Position plays no other
part. Changing any of this makes every stored answer due again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
import orjson
from pydantic import BaseModel

from rowcall.engine.attachments import Attacher
from rowcall.engine.chains.skips import Skips
from rowcall.engine.planning.repeats import tell_repeats_apart
from rowcall.engine.planning.seen import Seen
from rowcall.engine.row import FileRef
from rowcall.errors import Failure, JobError, Kind, require_columns
from rowcall.inputs import BadValue, Rows, Source, input_changed
from rowcall.job import Attach, Job, Template, digest
from rowcall.job.conversation import Conversation, unanswerable
from rowcall.storage import CHUNK_BYTES, ID, ID_BYTES, NO_ID, Ledger, rows_per_chunk

_CHUNK_ROWS, _CHUNK_ROWS_WITH_FILES = 2048, 128
_WHOLE_ROW = "\0row"  # among the validated columns, stands for whichever others a row has

# From each row's fingerprint to its count, which tells it from equal rows.
Count = Callable[[np.ndarray], np.ndarray]
_Prompts = list[str | Failure]
_Failures = list[Failure | None]


class Extras(NamedTuple):
    """What a row carries beside its prompt."""

    cells: bytes | None = None
    files: Sequence[FileRef] = ()
    context: bytes | None = None


class RenderedChunk(NamedTuple):
    """A chunk of rows, with their prompts and ids."""

    indices: np.ndarray
    ids: np.ndarray
    prompts: list[str | Failure]
    extras: list[Extras] | None
    ordinals: np.ndarray  # how many equal rows came before, unless the job dedupes
    reworded: list[str | Failure] | None = None  # the prompts of a retry that words rows anew
    values: Rows | None = None  # the columns that were read


class IdSpec(BaseModel):
    """Everything that ids are made of, apart from the input.

    Each run stores it, so that the next can tell what a change of settings will cost.
    """

    salt: str  # the digest of the job's identity, in hex
    prompt: str
    validated: list[str] = []
    attach: list[Attach] = []
    dedupe: bool = False
    system: str | None = None  # only if it is a template
    messages: str | None = None
    repeat: int | None = None

    def digest(self) -> bytes:
        """It is the same for two specs that give the same ids."""
        unused = [name for name in ("system", "messages") if not getattr(self, name)]
        exclude: dict[str, Any] = dict.fromkeys(["repeat", *unused], True)
        return digest(self.model_dump(exclude=exclude | {"attach": {"__all__": {"folder"}}}))

    def conversation(self, known: Sequence[str]) -> Conversation:
        return Conversation(self.system, self.messages, known, repeated=bool(self.repeat))

    def prompted(self, known: Sequence[str]) -> list[str]:
        """The columns that the model is shown. Raises JobError for any that is not `known`."""
        template = Template(self.prompt, repeated=bool(self.repeat))
        return list(dict.fromkeys([*template.columns(known), *self.conversation(known).columns]))

    @classmethod
    def of(cls, job: Job, source: Source) -> IdSpec:
        folder = None if job.sends_text else source.files_folder
        return cls(
            salt=digest(job.identity()).hex(),
            prompt=job.prompt,
            validated=_validated(job, source.schema.names),
            attach=job.attach or ([Attach(column="path", folder=folder.url)] if folder else []),
            dedupe=job.dedupe,
            system=job.system_template(source.schema.names),
            messages=job.messages,
            repeat=job.repeat,
        )


def _validated(job: Job, known: Sequence[str]) -> list[str]:
    """The columns whose cells validators and quotes see, and which therefore count in an id."""
    columns = job.validated_columns(known)
    if job.validators and job.validator_columns is None and job.template.reads_whole_row(known):
        # A list of every column would put the columns of other rows in each row's id.
        quoted = job.shape.quoted_columns if job.shape else ()
        return [*sorted({*quoted, *job.template.named_columns(known)}), _WHOLE_ROW]
    return columns


class RowRenderer:
    """Renders an input's rows as prompts, and computes their ids.

    Making one raises JobError if the spec does not fit the input. Without `count`, equal rows are
    counted in their order.
    """

    def __init__(
        self,
        id_spec: IdSpec,
        source: Source,
        ledger: Ledger,
        key: str | None = None,
        count: Count | None = None,
    ) -> None:
        """`key` is a column to read beside those that ids are made of."""
        self.id_spec, self.source, self.key, self._count = id_spec, source, key, count
        self._ledger = ledger
        self._known: np.ndarray | None = None  # each row's own id, once a pass has found them all
        # Each row's id, where a strategy has to settle it: for a row that cannot be asked and yet
        # has an answer, and to swap the ids of equal rows.
        self.given_ids: np.ndarray | None = None
        self.skips: Skips | None = None  # the rows that get no prompt, and so no id
        self._validated = [name for name in id_spec.validated if name != _WHOLE_ROW]
        require_columns(self._validated, source.schema.names, "validator_columns")
        self.attacher = Attacher(id_spec.attach, source.schema, ledger) if id_spec.attach else None
        self._conversation = id_spec.conversation(source.schema.names)
        self.prompted = id_spec.prompted(source.schema.names)

    @property
    def used(self) -> list[str]:
        """The columns that requests are made from."""
        attached = self.attacher.columns if self.attacher else []
        return list(dict.fromkeys([*self.prompted, *self._validated, *attached]))

    def under(self, earlier: IdSpec) -> RowRenderer:
        """A renderer of the same rows under an earlier spec.

        If that spec's columns or folders have been renamed since, today's are the best guess.
        """

        def with_todays(*parts: str) -> RowRenderer:
            guess = earlier.model_copy(update={name: getattr(self.id_spec, name) for name in parts})
            renderer = RowRenderer(guess, self.source, self._ledger, count=self._count)
            renderer.skips = self.skips
            return renderer

        for renamed in ((), ("prompt",), ("attach",), ("messages",)):
            with suppress(JobError):
                return with_todays(*renamed)
        return with_todays("prompt", "attach", "validated", "system", "messages", "repeat")

    def check(self, job: Job) -> None:
        """Raise JobError if the rows cannot be asked as this job says."""
        if self.attacher and job.model.embeds:
            raise JobError(
                "An embedding model reads no files. For a folder of text, Markdown or PDF files, "
                "put {{ text }} in the prompt.",
                "prompt",
            )
        if self.attacher and job.pack != 1:  # a folder of files, with no `attach`
            raise JobError("Rows with files need a request each. Remove `pack`.", "pack")
        known, template = self.source.schema.names, self._template(job.prompt)
        varies = template.columns(known) or template.reads_repeat
        if not (varies or self.attacher or self._conversation):
            raise JobError(
                "The prompt uses no column, so every row would be asked the same thing. "
                f"Put a column in double braces. The input has: {', '.join(known)}.",
                "prompt",
            )
        job.check_placeholders(known)

    def chunks(
        self, wording: str | None = None, only: np.ndarray | None = None
    ) -> Iterator[RenderedChunk]:
        """Read the input, and yield its rows with their prompts and ids.

        `wording` is a retry's template. Rows are rendered by it too, which changes no id. If the
        renderer `knows_ids`, `only` may flag the rows to yield, and no other is rendered.
        """
        rows, given, start = self._read(wording), self.given_ids, 0
        if only is not None:
            rows, given = _flagged(rows, only), None if given is None else given[only]
        chunks = self._fingerprinted(rows, wording)
        if self.knows_ids:
            known = self._own_ids()
            chunks = _with_known_ids(chunks, known if only is None else known[only])
        else:
            chunks = self._counted(chunks)
        for chunk in chunks:
            span, start = slice(start, start + len(chunk.ids)), start + len(chunk.ids)
            yield chunk if given is None else chunk._replace(ids=_as_given(chunk.ids, given[span]))

    def chunks_of(self, given: Rows, wording: str | None = None) -> Iterator[RenderedChunk]:
        """As `chunks`, for rows that were made from the input's. Equal ones get one id."""
        return self._fingerprinted([given], wording)

    @property
    def knows_ids(self) -> bool:
        """Whether all ids are found in a pass of their own, before `chunks` yields a row."""
        return self._known is not None or self.counts_by_partition

    def ids(self) -> np.ndarray:
        """Every row's id. The array must not be changed. It may take a pass over the input."""
        own = self._own_ids()
        return own if self.given_ids is None else _as_given(own, self.given_ids)

    @property
    def counts_by_partition(self) -> bool:
        """Whether equal rows keep the counts that their partitions had, whatever their order."""
        return self._count is not None and not self.id_spec.dedupe

    def _own_ids(self) -> np.ndarray:
        if self._known is not None:
            return self._known
        chunks, hashes = self._fingerprinted(self._read(None)), bytearray()
        for chunk in chunks if self.counts_by_partition else self._counted(chunks):
            hashes += chunk.ids.tobytes()
        if len(ids := np.frombuffer(hashes, ID)) != self.source.rows:
            raise input_changed()
        if self._count and self.counts_by_partition:
            ids.view("<u8")[1::2] ^= self._count(ids)
        ids.flags.writeable = False
        # An attached file may be mended while a run lasts, which need not stop one that can go on.
        if self.counts_by_partition or not self.attacher:
            self._known = ids
        return ids

    def _counted(self, chunks: Iterable[RenderedChunk]) -> Iterator[RenderedChunk]:
        """Count equal rows in their order, and mix the counts into their fingerprints."""
        seen = Seen()
        for chunk in chunks:
            if not self.id_spec.dedupe:
                heads, tails = chunk.ids.view("<u8").reshape(-1, 2).T  # views, changed in place
                askable = (heads | tails) != 0
                chunk.ordinals[askable] = seen.count_and_add(heads[askable])
                tails ^= chunk.ordinals
            yield chunk

    def _read(self, wording: str | None) -> Iterator[Rows]:
        """The input's rows, with the columns that rendering needs."""
        known, template = self.source.schema.names, self._template(self.id_spec.prompt)
        other = self._template(wording) if wording else template
        whole = _WHOLE_ROW in self.id_spec.validated or self._conversation.reads_whole_row
        whole = whole or template.reads_whole_row(known) or other.reads_whole_row(known)
        key = [self.key] if self.key else []
        columns = None if whole else [*self.used, *other.columns(known), *key]
        most = _CHUNK_ROWS_WITH_FILES if self.attacher else _CHUNK_ROWS
        most = rows_per_chunk(len(self.id_spec.system or ""), most)  # each row has a copy of it
        return self.source.own_rows(columns, most)

    def _fingerprinted(
        self, chunks: Iterable[Rows], wording: str | None = None
    ) -> Iterator[RenderedChunk]:
        """Render these rows. Each has its fingerprint for an id, as if it had no equal."""
        salt = bytes.fromhex(self.id_spec.salt)
        known, template = self.source.schema.names, self._template(self.id_spec.prompt)
        other = self._template(wording) if wording else template
        for rows in chunks:
            extras, failures, needs_prompt = self._extras(rows)
            own, reworded = template.render_each(rows, known), None
            others = other.render_each(rows, known) if wording else None
            if any(needs_prompt):
                own = map(_unless_blank, own, needs_prompt)
                others = others and map(_unless_blank, others, needs_prompt)
            start = 0
            while start < len(rows):
                if others is None:
                    prompts = _take_chunk(own)
                else:
                    prompts, reworded = _take_chunk_of_each(own, others)
                span, start = slice(start, start + len(prompts)), start + len(prompts)
                if failures:
                    pairs = zip(failures[span], prompts, strict=True)
                    prompts = [failure or prompt for failure, prompt in pairs]
                some, their_extras = rows[span], extras and extras[span]
                if self.skips:
                    prompts = self.skips.applied(some, prompts)
                ids = np.frombuffer(_fingerprints(salt, some, prompts, their_extras), ID)
                ordinals = np.zeros(len(ids), np.uint64)
                yield RenderedChunk(
                    some.indices, ids, prompts, their_extras, ordinals, reworded, some
                )

    def _template(self, prompt: str) -> Template:
        alone = not (self.attacher or self.id_spec.messages)
        return Template(prompt, alone=alone, repeated=bool(self.id_spec.repeat))

    def _extras(self, rows: Rows) -> tuple[list[Extras] | None, _Failures, _Failures]:
        """Each row's extras, its failure or None, and its failure if its prompt is blank.

        A list with no failure in it may be empty.
        """
        failures: dict[int, Failure] = {}
        needs_prompt: _Failures = [None] * len(rows) if self.id_spec.messages else []
        has_extras = self.id_spec.validated or self.attacher or self._conversation
        extras = [Extras()] * len(rows) if has_extras else []
        for n, cells in enumerate(self._validated_cells(rows) if self.id_spec.validated else ()):
            try:
                extras[n] = Extras(_as_json(cells))
            except ValueError as error:
                failures[n] = Failure(Kind.INPUT, f"A cell that validators get {error}.")
        for n, files in self._attached(rows):
            if isinstance(files, Failure):
                failures[n] = files
            else:
                extras[n] = Extras(extras[n].cells, files)
        for n, context in enumerate(
            self._conversation.contexts(rows) if self._conversation else ()
        ):
            if isinstance(context, Failure):
                failures[n] = context
                continue
            extras[n] = extras[n]._replace(context=context.encode())
            if needs_prompt and not extras[n].files:
                needs_prompt[n] = unanswerable(context)
        for n, fault in enumerate(rows.faults or ()):
            if fault:
                failures[n] = Failure(Kind.INPUT, fault)
        in_order = list(map(failures.get, range(len(rows)))) if failures else []
        return extras or None, in_order, needs_prompt

    def _attached(self, rows: Rows) -> Iterator[tuple[int, list[FileRef] | Failure]]:
        """The place and the files of each row that is not skipped. Finding them reads them."""
        if self.attacher is None:
            return iter(())
        if self.skips is None:
            return enumerate(self.attacher.refs(rows))
        places = np.flatnonzero(self.skips.picks(rows))
        return zip(places.tolist(), self.attacher.refs(rows.take(places)), strict=True)

    def _validated_cells(self, rows: Rows) -> Iterator[dict[str, Any]]:
        names = self._validated
        values = zip(*map(rows.values, names), strict=True) if names else [()] * len(rows)
        named = (dict(zip(names, row, strict=True)) for row in values)
        if _WHOLE_ROW not in self.id_spec.validated:
            return named
        pairs = zip(rows.whole(), named, strict=True)
        return (dict(sorted((own | cells).items())) for own, cells in pairs)


def _flagged(chunks: Iterable[Rows], flags: np.ndarray) -> Iterator[Rows]:
    """Only the flagged rows. Raises JobError unless there is a flag for each row."""
    start = 0
    for rows in chunks:
        places, start = np.flatnonzero(flags[start : start + len(rows)]), start + len(rows)
        if len(places):
            yield rows if len(places) == len(rows) else rows.take(places)
    if start != len(flags):
        raise input_changed()


def _with_known_ids(chunks: Iterable[RenderedChunk], known: np.ndarray) -> Iterator[RenderedChunk]:
    """Give rows the ids from an earlier pass. Raises JobError if one is no longer the same row."""
    start = 0
    for chunk in chunks:
        ids, start = known[start : start + len(chunk.ids)], start + len(chunk.ids)
        if len(ids) != len(chunk.ids):
            raise input_changed()
        heads, ordinals = (ids.view("<u8") ^ chunk.ids.view("<u8")).reshape(-1, 2).T
        if heads.any():
            raise input_changed()
        yield chunk._replace(ids=ids, ordinals=ordinals)


def _as_given(ids: np.ndarray, given: np.ndarray) -> np.ndarray:
    """The given id of each row that has none, or that is equal to the row that it is of."""
    if len(ids) != len(given):
        raise input_changed()
    equal = ids.view("<u8")[::2] == given.view("<u8")[::2]
    return np.where(equal | (ids == NO_ID), given, ids)


def _unless_blank(prompt: str | Failure, if_blank: Failure | None) -> str | Failure:
    return if_blank if if_blank and isinstance(prompt, str) and not prompt.strip() else prompt


def _take_chunk(prompts: Iterator[str | Failure]) -> _Prompts:
    """The next prompts, up to CHUNK_BYTES of them. A prompt may be far longer than its cells."""
    chunk, chars = [], 0
    for prompt in prompts:
        chunk.append(prompt)
        if isinstance(prompt, str) and (chars := chars + len(prompt)) > CHUNK_BYTES:
            break
    return chunk


def _take_chunk_of_each(
    prompts: Iterator[str | Failure], others: Iterator[str | Failure]
) -> tuple[_Prompts, _Prompts]:
    """As `_take_chunk`, for the same rows under two templates."""
    chunk, other_chunk, chars = [], [], 0
    for prompt, other in zip(prompts, others, strict=True):
        chunk.append(prompt)
        other_chunk.append(other)
        if (chars := chars + len(str(prompt)) + len(str(other))) > CHUNK_BYTES:
            break
    return chunk, other_chunk


def _as_json(cells: dict[str, Any]) -> bytes:
    """The cells as JSON, for validators. Raises ValueError for one that could not be read."""
    try:
        text = orjson.dumps(cells, default=_as_text, option=orjson.OPT_PASSTHROUGH_DATACLASS)
    except TypeError:
        text = orjson.dumps(_within_64_bits(cells), default=str)
    return bytes(memoryview(text))  # orjson's own bytes keep a buffer of many times their size


def _as_text(value: object) -> str:
    if isinstance(value, BadValue):
        raise TypeError
    return str(value)


def _within_64_bits(value: Any) -> Any:
    """The value with longer integers as text, since orjson would round them for a validator."""
    if isinstance(value, dict):
        return {key: _within_64_bits(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_within_64_bits, value))
    if isinstance(value, BadValue):
        raise ValueError(value.why)
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value


def _fingerprints(
    salt: bytes, rows: Rows, prompts: list[str | Failure], extras: list[Extras] | None
) -> bytearray:
    """The rows' hashes, end to end. A row that cannot be asked has NO_ID."""
    tails = [b""] * len(prompts) if extras is None else map(_tail, extras)
    hashes = [
        sha256(salt + prompt.encode() + tail).digest()[:ID_BYTES]
        if isinstance(prompt, str)
        else NO_ID
        for prompt, tail in zip(prompts, tails, strict=True)
    ]
    fingerprints = bytearray(b"".join(hashes))
    if rows.repeat > 1:
        tell_repeats_apart(fingerprints, rows)
    return fingerprints


def _tail(extras: Extras) -> bytes:
    # No UTF-8 text holds the byte 0xff, so no prompt can pass for a prompt with extras.
    parts = [extras.cells or b"", *(file.digest.encode() for file in extras.files)]
    if extras.context:
        parts.append(extras.context)
    return b"\xff" + b"\xff".join(parts)
