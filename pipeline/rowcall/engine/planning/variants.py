"""The settings that a variant has of its own, which a retry of it must have too."""

from __future__ import annotations

import json
from typing import Any

from rowcall.engine.output.files import PublishedFiles, RunStart
from rowcall.job import Job, JobFile
from rowcall.providers import Model
from rowcall.providers.credentials.secrets import HIDDEN
from rowcall.storage import Location, unwritable

# Where a model's requests go, and with whose key.
_ACCOUNT = ("provider", "base_url", "api_key_env", "api_key_file", "keyring_service", "sign_in")


def variant_start(published: PublishedFiles) -> RunStart | None:
    """What a variant's last run set out to do. It is None for the main job."""
    try:
        return published.last_start() if published.name else None
    except OSError as error:
        raise unwritable(published.ledger, error) from error


def own_settings(job: Job, name: str | None) -> dict[str, Any]:
    """The settings that the variant's last run overrode in this job. None stands for unset."""
    if (start := variant_start(PublishedFiles(Location(job.output), name))) is None:
        return {}
    shown = job.public()
    own = {n: start.job.get(n) for n in start.overridden if start.job.get(n) != shown.get(n)}
    own.pop("output", None)  # it differs only if the folder has moved
    for setting, model in (("model", job.model), ("fallback", job.fallback)):
        if stored := own.get(setting):
            own[setting] = _with_secrets(stored, model)
    return own


def variant_file(file: JobFile, name: str | None) -> JobFile:
    """The job file with the variant's own settings in place of its."""
    return file.with_settings(own_settings(file.job(), name))


def _with_secrets(stored: dict[str, Any], model: Model | None) -> dict[str, Any]:
    """A stored model's settings, with the secrets of the job's `model` if both use one account."""
    values = {name: value for name, value in stored.items() if HIDDEN not in json.dumps(value)}
    shown = model.public() if model else {}
    if model is None or any(stored.get(name) != shown.get(name) for name in _ACCOUNT):
        return values
    same = [name for name, value in stored.items() if value == shown.get(name)]
    return values | {name: getattr(model, name) for name in (*same, "api_key")}
