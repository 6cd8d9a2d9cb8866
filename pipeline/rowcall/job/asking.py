"""The settings that say how a model is asked, whatever the rows are and wherever they go."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from rowcall import providers
from rowcall.askers import BUILTIN_TOOLS, ChatAsker, Hooks, Pacer, Toolbox, Validators
from rowcall.askers.code import Code, is_name, load, name_of, require_importable
from rowcall.askers.source import source_digest
from rowcall.errors import Failure, JobError, require_columns, suggest, within
from rowcall.job.conflicts import refuse_conflicts
from rowcall.job.digest import digest
from rowcall.job.examples import Example, NearestExamples, examples_of
from rowcall.job.history import Turn, check_calls
from rowcall.providers import Message, Model
from rowcall.schema import (
    PydanticShape,
    Shape,
    is_pydantic,
    json_schema_of,
    schema_from_fields,
    without_item_policies,
)
from rowcall.storage import CodeDigest

CODE_SETTINGS = ("tools", "validators", "on_request_start", "on_request_end")
# In a stored schema, this names the validator that is the pydantic model which it was made from.
_MADE_FROM = "x-pydantic-model"
_STORED = "stored"


def _function(value: Any) -> Any:
    if callable(value) or (isinstance(value, str) and is_name(value)):
        return value
    raise ValueError("Name a function as module:function, such as checks:totals_add_up.")


def _tool(value: Any) -> Any:
    if isinstance(value, str) and ":" not in value and value not in BUILTIN_TOOLS:
        remedy = f"{suggest(value, BUILTIN_TOOLS)} Name your own as module:function."
        raise ValueError(f"There is no built-in tool '{value}'. {remedy}")
    return value if value in BUILTIN_TOOLS else _function(value)


_BY_NAME = PlainSerializer(name_of, return_type=str, when_used="json")
_Function = Annotated[Code, PlainValidator(_function, json_schema_input_type=str), _BY_NAME]
_Tool = Annotated[Code, PlainValidator(_tool, json_schema_input_type=str), _BY_NAME]


class _PydanticSchema(dict[str, Any]):
    """The JSON Schema of a pydantic model, with the model."""

    def __init__(self, model: type[BaseModel]) -> None:
        super().__init__(json_schema_of(model))
        self.model = model


class AskSettings(BaseModel):
    """The settings that a job and a single call have in common."""

    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    model: Model = Field(description="The model, as provider/name or as a mapping.")
    fallback: Model | None = Field(None, description="A model for rows that the first one fails.")
    system: str | None = Field(
        None, description="The system prompt. In a job, it may name columns."
    )
    fields: dict[str, Any] | None = Field(
        None, description="The answer's fields, each with its type or labels."
    )
    json_schema: dict[str, Any] | None = Field(
        None, alias="schema", description="The answer's JSON Schema, in place of `fields`."
    )
    examples: list[Example] | NearestExamples = Field(
        [], description="Worked examples, sent before each row, or a file to pick its nearest from."
    )
    reasks: int = Field(2, ge=0, le=10, description="How often an invalid answer is asked again.")
    transcript: bool = Field(False, description="Keep each row's whole conversation.")
    history: list[Turn] = Field([], description="Earlier turns, which each row's prompt follows.")
    tools: list[_Tool] = Field([], description="Built-in tools, and your own as module:function.")
    max_tool_rounds: int = Field(
        5, ge=1, le=100, description="The most rounds of tool calls for a row."
    )
    max_requests: int | None = Field(
        None, ge=1, description="The most requests for a row, counting tools and re-asks."
    )
    validators: list[_Function] = Field(
        [], description="Your own checks of an answer, as module:function."
    )
    validator_columns: list[str] | None = Field(
        None, description="The columns that validators get; by default, the prompt's."
    )
    validation: bool = Field(True, description="If false, replies are kept as text, unchecked.")
    on_request_start: _Function | None = Field(
        None,
        description="A function that gets the messages about to be sent, and may return others.",
    )
    on_request_end: _Function | None = Field(None, description="A function that gets each reply.")

    _stored: bool = False

    @classmethod
    def from_stored(cls, settings: dict[str, Any]) -> Self:
        """The settings of an earlier run, which must open even if they could not be sent today."""
        return cls.model_validate(settings, context=_STORED)

    @field_validator("tools", "validators", "validator_columns", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        return [value] if isinstance(value, str) or callable(value) else value

    @field_validator("examples", mode="wrap")
    @classmethod
    def _in_either_form(cls, value: Any, _: ValidatorFunctionWrapHandler) -> Any:
        return examples_of(value)

    @field_validator("json_schema", mode="wrap")
    @classmethod
    def _from_pydantic(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        if is_pydantic(value):
            with within("schema"):
                return _PydanticSchema(value)
        return value if isinstance(value, _PydanticSchema) else handler(value)

    @model_validator(mode="after")
    def _check_asking(self, info: ValidationInfo) -> Self:
        """Find every mistake that can be found without the input, a key or the network."""
        self._stored = info.context == _STORED
        if not self._stored:
            refuse_conflicts(self)
        self.worked_examples()
        with within("history"):
            check_calls(self.history)
        shape, files = self.requested_shape, any(turn.attachments for turn in self.history)
        if not self._stored:
            for setting, model in self.models.items():
                with within(setting):
                    providers.check(model, shape, tools=bool(self.tools), attachments=files)
        return self

    @property
    def models(self) -> dict[str, Model]:
        """The models in the order in which they are tried, by the setting that names each."""
        return {setting: self._as_asked(model) for setting, model in self._own_models.items()}

    @property
    def _own_models(self) -> dict[str, Model]:
        return {"model": self.model} | ({"fallback": self.fallback} if self.fallback else {})

    @cached_property
    def shape(self) -> Shape | None:
        """What answers are checked against and stored as. None is free text."""
        return self._declared_shape if self.validation else None

    @property
    def requested_shape(self) -> Shape | None:
        """What the model is asked for, whether or not its answer is checked."""
        return self.shape or self._declared_shape

    @cached_property
    def _declared_shape(self) -> Shape | None:
        if self.fields is not None:
            with within("fields"):
                return Shape(schema_from_fields(self.fields))
        with within("schema"):
            if isinstance(self.json_schema, _PydanticSchema):
                return PydanticShape(self.json_schema.model)
            return None if self.json_schema is None else Shape(self.json_schema)

    @property
    def scores_one_token(self) -> bool:
        """Whether the answer is a single token, which is asked for to see its probabilities."""
        wants_tokens = bool(self.model.logprobs or self.model.top_logprobs)
        return wants_tokens and self.model.max_tokens == 1 and self.requested_shape is None

    @property
    def code(self) -> list[str]:
        """The user's code that `asker` would import, by name. Nothing else imports it."""
        return [code for _, code in self._own_code() if isinstance(code, str)]

    def load_code(self) -> None:
        """Import the user's code and check its signatures. Raises JobError."""
        self._helpers(None)

    def require_importable(self) -> None:
        """Raise JobError for a function that a worker could not find by its name."""
        for setting, code in self._own_code():
            with within(setting):
                require_importable(code)

    def validated_columns(self, known: Sequence[str]) -> list[str]:
        """The input columns, of those known, that validators get as `cells`."""
        quoted = self.shape.quoted_columns if self.shape else ()
        wanted = dict.fromkeys(quoted, "fields" if self.fields else "schema")
        if self.validators:
            given = self.validator_columns
            names = self._prompted_columns(known) if given is None else given
            wanted |= dict.fromkeys(names, "validator_columns")
        for name, setting in wanted.items():
            require_columns([name], known, setting)
        return sorted(wanted)

    @property
    def runs_code(self) -> bool:
        """Whether a tool, a validator or a hook runs between a reply and its record."""
        return bool(self.tools or self._own_code())

    @property
    def has_code_digest(self) -> bool:
        return any(setting in ("tools", "validators") for setting, _ in self._own_code())

    def code_digest(self) -> CodeDigest:
        """The digests of the user's tools and validators, which it imports. Raises JobError."""
        own_tools = [code for code in self.tools if code not in BUILTIN_TOOLS]
        specs = [spec._asdict() for spec in Toolbox(own_tools).specs]
        return CodeDigest(
            digest({"tools": specs}).hex()[:16] if specs else None,
            source_digest(map(load, self.validators)) if self.validators else None,
        )

    def chat_asker(self, pacer: Pacer | None = None) -> ChatAsker:
        turns = (*self.worked_examples(), *(turn.message() for turn in self.history))
        return ChatAsker(
            self.system,
            turns,
            self._judging_shape(),
            self.reasks,
            max_tool_rounds=self.max_tool_rounds,
            max_requests=self.max_requests,
            validation=self.validation,
            transcript=self.transcript,
            one_token=self.scores_one_token,
            conversation_id=self._conversation_id(),
            **self._helpers(pacer),
        )

    def identity(self) -> dict[str, Any]:
        """The user's own values for the settings that can change an accepted answer.

        Stored answers depend on it: a setting that the user left alone must not appear.
        """
        values = self.model_dump(include={"system", "fields", "json_schema", "examples"})
        if self.nearest_examples:
            values["examples"] = self.nearest_examples.identity()
        if values["schema"]:
            values["schema"].pop(_MADE_FROM, None)
        for name in ("fields", "schema"):
            values[name] = without_item_policies(values[name])
        values["history"] = [turn.identity() for turn in self.history]
        names = {"tools", "validators", "on_request_start"}
        if self.tools:  # these end the gathering; without tools they only bound the failures
            names |= {"max_tool_rounds", "max_requests"}
        values |= self.model_dump(mode="json", include=names, exclude_unset=True)
        values["unchecked"] = not self.validation
        values["one_token"] = self.scores_one_token  # or it would pass for a whole answer later
        return {"model": self.model.identity()} | {k: v for k, v in values.items() if v}

    def public(self) -> dict[str, Any]:
        """The user's settings as JSON data, without anything secret."""
        values = self.model_dump(mode="json", exclude_unset=True)
        if model := self._schema_validator():
            values["schema"][_MADE_FROM] = name_of(model)
        return values | {setting: model.public() for setting, model in self._own_models.items()}

    @property
    def nearest_examples(self) -> NearestExamples | None:
        return self.examples if isinstance(self.examples, NearestExamples) else None

    def worked_examples(self) -> tuple[Message, ...]:
        """The turns of the examples that every row is shown."""
        if isinstance(self.examples, NearestExamples):
            return ()
        turns: list[Message] = []
        for number, example in enumerate(self.examples):
            with within("examples", number):
                turns.append(Message("user", self._example_prompt(example)))
                turns.append(Message("assistant", self._example_answer(example)))
        return tuple(turns)

    def _own_code(self) -> list[tuple[str, Code]]:
        named = [("tools", code) for code in self.tools if code not in BUILTIN_TOOLS]
        named += [("validators", code) for code in self.validators]
        hooks = {"on_request_start": self.on_request_start, "on_request_end": self.on_request_end}
        return named + [(setting, code) for setting, code in hooks.items() if code]

    def _helpers(self, pacer: Pacer | None) -> dict[str, Any]:
        with within("tools"):
            toolbox = Toolbox(self.tools, pacer) if self.tools else None
        with within("validators"):
            validators = Validators(self.validators, self._schema_validator()) or None
        start, end = self.on_request_start, self.on_request_end
        hooks = Hooks(start, end) if start or end else None
        return {"toolbox": toolbox, "validators": validators, "hooks": hooks}

    def _schema_validator(self) -> Code | None:
        """The pydantic model of the schema, if it is among the validators.

        One that checks more than its JSON Schema says is listed there, so that workers import it.
        """
        schema = self.json_schema or {}
        name = (
            name_of(schema.model) if isinstance(schema, _PydanticSchema) else schema.get(_MADE_FROM)
        )
        return next((code for code in self.validators if name_of(code) == name), None)

    def _judging_shape(self) -> Shape | None:
        """The requested shape, with its pydantic model also where the job has only its name."""
        code = self._schema_validator()
        if code is None or isinstance(self.requested_shape, PydanticShape):
            return self.requested_shape
        if not is_pydantic(model := load(code)):
            raise JobError(f"{name_of(code)} is not a pydantic model.", "schema", _MADE_FROM)
        return PydanticShape(model)

    def _as_asked(self, model: Model) -> Model:
        """The model with any settings that the way of asking needs."""
        return model

    def _conversation_id(self) -> str | None:
        """The id of the conversation, if there is only one. Each row of a job gets its own."""
        return None

    def _prompted_columns(self, known: Sequence[str]) -> Sequence[str]:
        return known

    def _example_prompt(self, example: Example) -> str:
        if not isinstance(example.input, str):
            raise JobError("Without a prompt template, an example's input is its text.", "input")
        return example.input

    def _example_answer(self, example: Example) -> str:
        if self.requested_shape is None:
            return str(example.answer)
        try:
            return self.requested_shape.example(example.answer)
        except Failure as failure:
            if _MADE_FROM in (self.json_schema or ()):  # its model passed it before it was stored
                return self.requested_shape.as_reply(example.answer)
            raise JobError(f"The example does not fit the schema. {failure}", "answer") from None
