"""The task that every driver does, from its arguments: INPUT OUTPUT BASE_URL CONCURRENCY MODE.

A driver reads `id` and `text`, and writes `id`, `label` and `ref` as Parquet. MODE is one of:

    fast        nothing will go wrong, so use the quickest path
    patient     requests will fail, so use the path that retries best
    limited     as patient, and find the rate limit if the tool can
    resumable   the process will be killed, so save progress in OUTPUT.state

Import this module first: it turns telemetry off before a tool can read its settings.
"""

import os
import sys
from typing import Literal

from pydantic import BaseModel

os.environ.update(
    DO_NOT_TRACK="1",
    TELEMETRY_ENABLED="false",
    CURATOR_VIEWER="0",
    DAFT_ANALYTICS_ENABLED="0",
    SCARF_NO_ANALYTICS="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    HF_DATASETS_OFFLINE="1",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    NO_PROXY="*",
    no_proxy="*",
)

source, target, base_url, _concurrency, mode = sys.argv[1:]
concurrency = int(_concurrency)
state = f"{target}.state"

KEY = "none"
PROMPT = "Label this ticket: {}"
RETRIES = 10
UNLIMITED = 10**11


class Answer(BaseModel):
    label: Literal["billing", "bug", "sales", "other"]
    ref: int


RESPONSE_FORMAT = {
    "type": "json_schema",
    "json_schema": {"name": "Answer", "schema": Answer.model_json_schema()},
}
