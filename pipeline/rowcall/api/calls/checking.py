"""Validate the settings of single calls, once for all the agents that have the same ones."""

from __future__ import annotations

import copy
import os
from typing import Any

import orjson
from pydantic import Field, SecretStr

from rowcall.api.settings import TEXT, Settings, build, naming_setting
from rowcall.askers.tools import Tool
from rowcall.flow import Limits
from rowcall.job import ProbabilitySettings
from rowcall.providers import Model
from rowcall.schema import is_pydantic

_MOST_CACHED = 64
# Without these, orjson would write a date as it writes the equal text, which may be less valid.
_PLAIN_DATA_ONLY = (
    orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_PASSTHROUGH_SUBCLASS
)


class CallSettings(ProbabilitySettings):
    """The settings that a single call can have."""

    limits: Limits = Limits()
    conversation_id: str | None = Field(None, min_length=1)

    def _conversation_id(self) -> str | None:
        return self.conversation_id


class AgentSettings(CallSettings):
    """An agent's own settings. Its questions or fields may come with each call."""

    def _awaits_shape(self) -> bool:
        return self.requested_shape is None


class CheckedSettings:
    """Settings that were validated once, for any number of calls. Making one raises JobError."""

    def __init__(self, settings: Settings) -> None:
        given = validated(CallSettings, settings)
        with naming_setting():
            given.validated_columns([TEXT])
        # Reading a function's signature takes longer than a request, so it too is done once.
        tools = [
            Tool(each) if callable(each) and not isinstance(each, Tool) else each
            for each in given.tools
        ]
        self.given = given = given.model_copy(update={"tools": tools}) if tools else given
        # With what the models' servers say that they can do. None while that is not known.
        self.served = None if given.asks_capabilities else given


# Each entry also holds the settings as they were given, since its key has their objects' ids.
_cache: dict[tuple[type, str, bytes], tuple[CallSettings, Settings]] = {}


def validated(kind: type[CallSettings], settings: Settings) -> CallSettings:
    """The settings as `kind`, with their code imported and checked. Raises JobError.

    Validating takes longer than a request, and many programs make an agent for each call.
    """
    try:
        as_json = orjson.dumps(settings, _stand_in, _PLAIN_DATA_ONLY)
    except TypeError:  # such as a function, which the cache must not keep alive
        return _validate(kind, settings)
    key = (kind, os.getcwd(), as_json)  # noqa: PTH109 - making a Path takes much longer
    if cached := _cache.get(key):
        return cached[0]
    # A copy, so that a caller who changes a mapping later changes no other agent's settings.
    checked = _validate(kind, {name: _copy_of_data(value) for name, value in settings.items()})
    if not _depends_on_surroundings(checked):
        if len(_cache) >= _MOST_CACHED:
            _cache.clear()  # one step, so it needs no lock, which a fork could inherit while held
        _cache[key] = (checked, dict(settings))
    return checked


def _validate(kind: type[CallSettings], settings: Settings) -> CallSettings:
    checked = build(kind, settings)
    with naming_setting():
        checked.load_code()
    return checked


def _stand_in(value: Any) -> orjson.Fragment:
    """What stands in a key for an object that cannot change. It is never valid JSON."""
    if isinstance(value, SecretStr):
        return orjson.Fragment(f"<{value.get_secret_value()!r}>")
    if type(value) is Model or is_pydantic(value):
        return orjson.Fragment(f"<{id(value)}>")
    raise TypeError


def _copy_of_data(value: Any) -> Any:
    return copy.deepcopy(value) if isinstance(value, dict | list | tuple) else value


def _depends_on_surroundings(checked: CallSettings) -> bool:
    """Whether validating read a file, a module or the environment, which may all change."""
    vendors = [model.vendor for model in checked.models.values()]
    return bool(checked.code) or any(vendor.embedded or vendor.location_env for vendor in vendors)
