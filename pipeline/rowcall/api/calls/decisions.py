"""Decide on one passage, and see what a decision model would be asked. For many, use `map`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

import polars as pl
import pyarrow as pa

from rowcall.api import display
from rowcall.api.blocking import blocking
from rowcall.api.calls.agent import Agent
from rowcall.api.calls.call import Attachments
from rowcall.api.keywords import ModelLike, OverrideKeywords, Schema
from rowcall.api.settings import naming_setting, shape_of
from rowcall.askers.probabilities.decisions import count_questions
from rowcall.askers.probabilities.questions import questions_of
from rowcall.askers.probabilities.slots import OpenField, answer_fields
from rowcall.engine.output.probabilities import probabilities_of
from rowcall.providers import Usage
from rowcall.storage import RECORD_SCHEMA


@dataclass(frozen=True)
class Decision:
    """The answer of `decide`, with a probability for every option.

    Attributes:
        value: The answers by question or field, or a pydantic object.
        unsure: The fields that the setting `unsure` flags.
        omitted: The optional fields that were left out.
        probabilities: A polars table with a line for each `field` and `option`, and its `p`.
        usage: The tokens and `cost_usd` of all its requests.
        seconds: How long it took.
    """

    value: Any
    unsure: list[str]
    omitted: list[str]
    probabilities: pl.DataFrame = field(repr=False)
    usage: Usage = field(repr=False)
    seconds: float = field(repr=False)

    def _repr_html_(self) -> str:
        chosen = self.probabilities.filter("chosen")
        chosen = chosen.select("field", "option", pl.col("p").round(3), "unsure")
        spending = display.spending(self.usage, self.usage.cost_usd, self.seconds)
        return display.panel(display.table(chosen.columns, chosen.rows()), spending)


@dataclass(frozen=True)
class Decidability:
    """Whether a decision model can fill a schema. It is true if one can.

    Attributes:
        open: The fields that it cannot fill, each with the reason.
        questions: How many it would be asked, before the final of any tournament. None if any
            field is open.
    """

    open: list[OpenField]
    questions: int | None

    def __bool__(self) -> bool:
        return not self.open


async def adecide(
    passage: str,
    agent: Agent | ModelLike,
    *,
    attach: Attachments = (),
    **settings: Unpack[OverrideKeywords],
) -> Decision:
    """Answer questions about one passage, with a probability for every option.

    A decision model gives probabilities itself. A chat model gives them from its tokens, or from
    votes with `samples`. `decide` blocks, and `adecide` is for async code. For many, use `map`.

    Args:
        passage: The text to decide on.
        agent: A model or an `Agent`, whose memory is neither read nor changed.
        attach: Images: a path, bytes or an `Attachment`, or a list of them.
        **settings: `questions`, `fields` or `schema`, and any other settings of an `Agent`.

    Returns:
        A decision, with `value`, `probabilities`, `unsure`, `omitted`, `usage` and `seconds`.

    Raises:
        Unanswered: The model refused, failed or gave no valid answer.
        Paused: No call can succeed for now, as with a bad key.
        JobError: A setting is wrong, or the model can give no probabilities.

    Example:
        questions = {"urgent": "Is an answer needed today?"}
        decision = rowcall.decide("The app crashes.", "ollama/clef-flash:9b", questions=questions)
        print(decision.value, decision.probabilities)
    """
    if not isinstance(agent, Agent):
        own: dict[str, Any] = {**settings}
        async with Agent(own.pop("model", agent), **own) as temporary:
            return await adecide(passage, temporary, attach=attach)
    call = agent._call(passage, attach, {**settings, "probabilities": True}, with_memory=False)
    answer = await call.run()
    stored = pa.array([answer.probabilities], RECORD_SCHEMA.field("probabilities").type)
    table = pl.DataFrame(probabilities_of(pa.array([0]), stored, call.settings)).drop("_index")
    denied = set(table.filter("chosen", option="false")["field"])
    omitted = [s for s in call.settings.slots if s.kind == "presence" and s.name in denied]
    return Decision(
        answer.value,
        table.filter("unsure")["field"].unique(maintain_order=True).to_list(),
        [".".join(slot.path) for slot in omitted],
        table,
        answer.usage,
        answer.seconds,
    )


decide = blocking(adecide)


def as_questions(
    schema: Schema | None = None, *, fields: Mapping[str, Any] | None = None
) -> dict[str, dict[str, Any]]:
    """The questions by which a decision model fills a schema, to edit and pass as `questions`.

    Args:
        schema: A JSON Schema or a pydantic model.
        fields: The answer's fields in short, in place of `schema`.

    Raises:
        JobError: The schema is wrong, or has a field with no fixed options, such as free text.

    Example:
        questions = rowcall.as_questions(fields={"team": ["billing", "bug"]})
        questions["team"]["instructions"] = "Who should answer?"
    """
    found = answer_fields(shape_of(schema, fields))
    with naming_setting("fields" if fields else "schema"):
        found.require_closed("A decision model")
    return questions_of(found.slots)


def decidability(
    schema: Schema | None = None, *, fields: Mapping[str, Any] | None = None
) -> Decidability:
    """Whether a decision model can fill a schema, and if not, each open field and why.

    Args:
        schema: A JSON Schema or a pydantic model.
        fields: The answer's fields in short, in place of `schema`.

    Returns:
        A value that is true if one can, with the `open` fields and the number of `questions`.

    Raises:
        JobError: The schema is wrong.

    Example:
        found = rowcall.decidability(fields={"team": ["billing", "bug"], "why": "string"})
        print(bool(found), found.open)
    """
    slots, open_fields = answer_fields(shape_of(schema, fields))
    return Decidability(open_fields, None if open_fields else count_questions(slots))
