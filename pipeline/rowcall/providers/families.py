"""What known models accept. This is advice for defaults and early errors: any name works."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from rowcall.providers.vendors import WireName


class Family(NamedTuple):
    wire: WireName | None  # the format whose reasoning settings these are; None is any
    efforts: tuple[str, ...] = ()
    # "always" and "on" think unless told otherwise; only "on" can be told otherwise.
    thinks: Literal["always", "on", "off", "never"] = "on"
    sampling: bool = False  # takes temperature and the like, while it is not thinking
    modes: tuple[str, ...] = ("adaptive",)  # Anthropic's types of thinking
    off: str = "disabled"  # and the type that turns it off
    lacks: tuple[str, ...] = ()
    needs_responses: bool = False  # it is not served over Chat Completions at all
    # It charges extra to cache the whole of each long prompt, unless told where the prefix ends.
    takes_cache_marks: bool = False


_TO_HIGH = ("low", "medium", "high")
_TO_MAX = (*_TO_HIGH, "xhigh", "max")
_GPT = Family(
    "chat", ("none", "minimal", *_TO_MAX), sampling=True, lacks=("top_k",), takes_cache_marks=True
)
_GPT_THINKER = _GPT._replace(efforts=("minimal", *_TO_MAX), thinks="always", sampling=False)
_CLAUDE_4 = Family("messages", thinks="off", sampling=True, modes=("enabled",))

_FAMILIES = {
    r"gpt-6-luna": _GPT._replace(lacks=("top_k", "stop")),
    r"gpt-(6-sol|6\.1-terra|5\.6-[a-z]+)": _GPT,
    r"gpt-6\.3-astra": _GPT_THINKER._replace(lacks=("top_k", "stop")),
    r"gpt-(6-astra|6\.1-sol|6\.2-sol|6\.2-astra)": _GPT_THINKER,
    r"gpt-[\d.]+-pro": _GPT_THINKER._replace(
        efforts=("medium", "high", "xhigh"), needs_responses=True, takes_cache_marks=False
    ),
    r"gpt-(4o|4\.1)(-mini|-nano)?": _GPT._replace(
        efforts=(), thinks="never", takes_cache_marks=False
    ),
    r"gpt-oss(-\d+b)?": Family(None, _TO_HIGH, "always", sampling=True),
    r"claude-(opus-5-[56]|sonnet-5-6|(fable|mythos)-5(-[12])?)": Family(
        "messages", _TO_MAX, "always"
    ),
    r"claude-sonnet-5-5": Family("messages", _TO_MAX, off="between_tools"),
    r"claude-(opus-5|haiku-5-5|sonnet-5)": Family("messages", _TO_MAX),
    r"claude-opus-4-[78]": Family("messages", _TO_MAX, "off"),
    r"claude-(opus|sonnet)-4-6": _CLAUDE_4._replace(
        efforts=(*_TO_HIGH, "max"), modes=("adaptive", "enabled")
    ),
    r"claude-opus-4-5": _CLAUDE_4._replace(efforts=_TO_HIGH),
    r"claude-haiku-4-5": _CLAUDE_4,
}
_SNAPSHOT = r"(-\d{8}|-\d{4}-\d\d-\d\d|-latest)?(:.*)?"
_DECIDERS = re.compile(r"(jev(-[\w.-]+)?|nimble|clef(-flash)?)(:.*)?")


def names_decision_model(name: str) -> bool:
    return bool(_DECIDERS.fullmatch(name.rpartition("/")[2]))


@lru_cache(maxsize=256)
def family_of(name: str) -> Family | None:
    """The rules for a model, also under a router's prefix, a date or a tag."""
    bare = name.rpartition("/")[2]
    for pattern, family in _FAMILIES.items():
        if re.fullmatch(pattern + _SNAPSHOT, bare):
            return family
    return None
