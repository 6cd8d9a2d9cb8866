"""What a test can ask of the fake provider."""

import zlib
from dataclasses import dataclass, field
from typing import Literal

LABELS = ("billing", "bug", "sales", "other")
REPLY_TOKENS = 16


def answer(row):
    return {"label": LABELS[zlib.crc32(b"%d" % row) % len(LABELS)], "ref": row}


@dataclass(frozen=True)
class Act:
    """What is done with one request. By default, the row gets its right answer."""

    text: str | None = None  # the model says this instead
    fenced: bool = False  # inside a Markdown code fence
    stop: Literal["done", "refused", "filtered"] = "done"
    needs_tokens: int = 0  # cut off unless the request's output cap is this large
    delay_seconds: float = 0  # on top of the usual latency

    # These never reach the model, and are not billed.
    status: int = 0  # an error in the format's own envelope
    code: str = "server_error"  # its code, and its text
    body: str | None = None  # this body as it is, under `status` or 200
    line: Literal["hangs", "drips", "resets"] | None = None  # the connection misbehaves


@dataclass(frozen=True)
class Settings:
    latency_seconds: float = 0  # the median
    sigma: float = 0  # the spread of the log-normal latency

    rpm: float = 0  # 0 is unlimited, here and below
    tpm: float = 0  # charged on admission: a quarter of the prompt's bytes, plus REPLY_TOKENS
    burst_seconds: float = 2  # how much quota a full bucket holds
    limit_headers: bool = True
    slots: int = 0  # replies worked on at once, as on a self-hosted server
    queue: int = 0  # requests that may wait for a slot; the rest get a 503

    faults: float = 0  # the share of requests that get a 500, a 503 or a dropped connection
    throttles: float = 0  # the share that get a 429, whatever the rate
    stall_after: int | None = None  # past this many replies, requests wait until it is lifted

    everyone: Act = field(default_factory=Act)  # for rows with no script
    scripts: dict[int, list[Act]] = field(default_factory=dict)  # by try; the last act repeats
    record: bool = True  # keep every request, which costs speed and memory
