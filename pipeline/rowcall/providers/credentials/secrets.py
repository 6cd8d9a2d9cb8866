"""Keeping keys and passwords out of everything that is stored or shown."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

HIDDEN = "[hidden]"
MAX_QUOTE_CHARS = 500

_TELLING_CHARS = 8  # this much of a secret, in a row, counts as an echo of it
_WORD = re.compile(r"[\w+/=%*•…-]+(?:\.+[\w+/=%*•…-]+)*")
_MASK = re.compile(r"[*•…]+|\.{2,}")
_SECRET_NAME = re.compile(r"api[_-]?key|secret|password|authorization|access[_-]token", re.I)


def fits_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


def in_url(url: str) -> Iterator[str]:
    """The secrets of an address, in each form that a server may echo."""
    parts = urlsplit(url)
    if secret := parts.password or parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}")
        yield from (secret, unquote(secret), b64encode(login.encode()).decode())
    yield from (value for name, value in parse_qsl(parts.query) if name != "api-version")


def in_body(value: Any) -> Iterator[str]:
    """The credentials in a request's body, as for a gateway or a vendor's own tools."""
    if isinstance(value, list):
        for item in value:
            yield from in_body(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from [item] if _is_secret(name, item) else in_body(item)


def hide_in_body(value: Any, *, in_lists: bool) -> Any:
    """A copy of a request's body without its credentials.

    What is stored cannot hide those `in_lists`: they have always counted in the ids of answers,
    and ids are made again from the stored settings.
    """
    if isinstance(value, list) and in_lists:
        return [hide_in_body(item, in_lists=True) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: HIDDEN if _is_secret(name, item) else hide_in_body(item, in_lists=in_lists)
        for name, item in value.items()
    }


def _is_secret(name: str, value: Any) -> bool:
    return isinstance(value, str) and bool(_SECRET_NAME.search(name))


class Scrubber:
    """Makes a provider's words safe to keep: one short, printable line with no secret in it."""

    def __init__(self, secrets: Iterable[str]) -> None:
        # The last word of "Bearer TOKEN" is a secret by itself.
        forms = {form for whole in secrets for form in (whole, whole.rpartition(" ")[2])}
        self._secrets = sorted((form for form in forms if len(form) > 2), key=len, reverse=True)
        self._pieces = {piece for secret in self._secrets for piece in _pieces(secret)}
        # Whole words only, so that a short value such as "dev" does not garble "device".
        self._whole = re.compile(
            rf"(?<![^\W_])(?:{'|'.join(map(re.escape, self._secrets))})(?![^\W_])"
        )

    def __call__(self, text: str) -> str:
        text = text[: 4 * MAX_QUOTE_CHARS]
        if self._secrets:
            text = _WORD.sub(self._hide_echo, self._whole.sub(HIDDEN, text))
        if not text.isprintable():
            text = "".join(char if char.isprintable() else " " for char in text)
        text = " ".join(text.split())
        return text if len(text) <= MAX_QUOTE_CHARS else text[: MAX_QUOTE_CHARS - 1] + "…"

    def _hide_echo(self, found: re.Match[str]) -> str:
        """Hide a word that shows part of a secret, as `sk-ab***wxyz` does."""
        word = found[0]
        if not self._pieces.isdisjoint(_pieces(word)):
            return HIDDEN
        head, *rest = _MASK.split(word)
        if rest and any(
            (len(head) > 2 and secret.startswith(head))
            or (len(rest[-1]) > 2 and secret.endswith(rest[-1]))
            for secret in self._secrets
        ):
            return HIDDEN
        return word


def _pieces(text: str) -> Iterator[str]:
    return (text[end - _TELLING_CHARS : end] for end in range(_TELLING_CHARS, len(text) + 1))
