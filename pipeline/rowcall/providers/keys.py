"""Finding the API key for an address. A vendor's own key goes to its own hosts only."""

from __future__ import annotations

import os

from rowcall.errors import JobError
from rowcall.providers.model import Model
from rowcall.providers.secrets import fits_header


def key_variable(model: Model, base_url: str) -> str | None:
    """The environment variable whose value this address is sent, if any."""
    return model.api_key_env or (model.vendor.key_env if model.vendor.owns(base_url) else None)


def read_key(model: Model, base_url: str) -> str | None:
    variable = key_variable(model, base_url)
    if variable is None:
        return None
    place = ["api_key_env"] if model.api_key_env else []
    key = os.environ.get(variable, "").strip()
    if not key:
        raise JobError(
            f"The environment variable {variable} is not set. Put the API key in it "
            f"(export {variable}=...), or name another variable in model.api_key_env.",
            *place,
        )
    if not fits_header(key):
        raise JobError(
            f"{variable} holds a line break or another character that no API key has. "
            "Copy the key into it again.",
            *place,
        )
    return key
