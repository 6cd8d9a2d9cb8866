"""What known models accept. This is advice for defaults and early errors: any name works."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from rowcall.providers.vendors.vendor import WireName


class Family(NamedTuple):
    """The settings that a group of related models accepts."""

    wire: WireName | None  # the format whose reasoning settings these are; None is any
    efforts: tuple[str, ...] = ()
    # "always" and "on" think unless told otherwise; only "on" can be told otherwise.
    thinks: Literal["always", "on", "off", "never"] = "on"
    sampling: bool = False  # takes temperature and the like, while it is not thinking
    samples_while_thinking: bool = False
    gpt: bool = False  # it follows the rules of OpenAI's API, wherever it is served
    modes: tuple[str, ...] = ("adaptive",)  # Anthropic's types of thinking
    off: str = "disabled"  # and the type that turns it off
    lacks: tuple[str, ...] = ()
    needs_responses: bool = False  # it is not served over Chat Completions at all
    # It charges extra to cache the whole of each long prompt, unless told where the prefix ends.
    takes_cache_marks: bool = False


_TO_HIGH = ("low", "medium", "high")
_TO_XHIGH = (*_TO_HIGH, "xhigh")
_TO_MAX = (*_TO_XHIGH, "max")
_GPT_5 = Family("chat", ("none", *_TO_XHIGH), sampling=True, gpt=True, lacks=("top_k",))
_GPT = _GPT_5._replace(efforts=("none", *_TO_MAX), takes_cache_marks=True)
_GPT_THINKER = _GPT._replace(efforts=_TO_MAX, thinks="always", sampling=False)
_CLAUDE_4 = Family("messages", thinks="off", sampling=True, modes=("enabled",))
_GEMINI = Family("chat", _TO_HIGH, "always", sampling=True, samples_while_thinking=True)

_FAMILIES = {
    r"gpt-6-luna": _GPT._replace(lacks=("top_k", "stop")),
    r"gpt-(6-sol|6\.1-terra|5\.6(-[a-z]+)?)": _GPT,
    r"gpt-6\.3-astra": _GPT_THINKER._replace(lacks=("top_k", "stop")),
    r"gpt-(6-astra|6\.1-sol|6\.2-sol|6\.2-astra)": _GPT_THINKER,
    r"gpt-[\d.]+-pro": _GPT_THINKER._replace(
        efforts=("medium", "high", "xhigh"), needs_responses=True, takes_cache_marks=False
    ),
    r"gpt-5\.5": _GPT_5,
    r"gpt-5\.[2-4](-mini|-nano)?": _GPT_5._replace(thinks="off"),
    r"gpt-(4o|4\.1)(-mini|-nano)?": _GPT_5._replace(efforts=(), thinks="never"),
    r"gpt-oss(-\d+b(-1)?)?": Family(
        None, _TO_HIGH, "always", sampling=True, samples_while_thinking=True
    ),
    r"gemini-3(\.[1-6])?-flash(-lite)?(-preview)?": _GEMINI._replace(
        efforts=("minimal", *_TO_HIGH)
    ),
    r"gemini-3(\.\d+)?-(flash(-lite)?|pro)(-preview)?": _GEMINI,
    r"gemini-4-(argon|carbon)": _GEMINI,
    r"gemini-4-(hydrogen|neon)": _GEMINI._replace(efforts=_TO_XHIGH),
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
# What clouds put around a name: `global.anthropic.` in front, and a date, version or tag behind.
_HOST_PREFIX = re.compile(r"([a-z-]+\.)+(?=[a-z])|databricks-")
_SNAPSHOT = r"(-\d{8}|-\d{4}-\d\d-\d\d|-latest)?(-v\d+|-maas)?([:@].*)?"
_VERSION_FIRST = re.compile(r"^claude-(\d(?:-\d)?)-([a-z]+)")
_MISTRAL = re.compile(r"(mis|mix|minis|magis|codes|devs|pix|vox)tral", re.IGNORECASE)
_DECIDERS = re.compile(r"(jev(-[\w.-]+)?|nimble|clef(-flash)?)(:.*)?")


def bare_name(name: str) -> str:
    """A model's name without what a router or a cloud puts in front of it."""
    bare = name.rpartition("/")[2]
    prefix = _HOST_PREFIX.match(bare)
    return bare[prefix.end() :] if prefix else bare


def names_decision_model(name: str) -> bool:
    return bool(_DECIDERS.fullmatch(name.rpartition("/")[2]))


def takes_template_arguments(name: str) -> bool:
    """Whether the model takes arguments for a chat template. Mistral's have no template."""
    return not _MISTRAL.match(name.rpartition("/")[2])


def thinks_past_cap(name: str) -> bool:
    """Whether `max_tokens` limits only the answer, and not the thinking before it."""
    return bare_name(name).startswith("grok") and "non-reasoning" not in name


@lru_cache(maxsize=256)
def family_of(name: str) -> Family | None:
    """The rules for a model, also under the name that a router or a cloud gives it."""
    bare = bare_name(name)
    if bare.startswith("claude-"):  # OpenRouter writes claude-opus-4.8, and claude-4.8-opus
        bare = _VERSION_FIRST.sub(r"claude-\2-\1", bare.replace(".", "-"))
    for pattern, family in _FAMILIES.items():
        # Each pattern starts with a plain word. Comparing that first spares compiling most of them.
        if bare.startswith(pattern.partition("-")[0]) and re.fullmatch(pattern + _SNAPSHOT, bare):
            return family
    return None
