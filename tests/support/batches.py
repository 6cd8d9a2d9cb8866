"""A fake of OpenAI's and Anthropic's Batch APIs, with their live routes beside them.

It runs in a thread of the test, so a test reads its books directly, and `at_call` can act on a
process at an exact call. A batch moves on one stage each time that it is looked at.
"""

import random
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import orjson

from tests.support.fake import REPLY_TOKENS, Act
from tests.support.fake.chat import Completion, Message, speak
from tests.support.fake.model import Call
from tests.support.job import KEY
from tests.support.vendor import Asked, Say
from tests.support.vendor.openai import Responses

VENDORS = ("openai", "anthropic")
UNRUN = "unrun"  # in a script: the batch expires before it reaches the row
MISSING = "missing"  # in a script: the row is answered and billed, but its line is in no file

_ERROR_TYPES = {400: "invalid_request_error", 404: "not_found_error", 429: "rate_limit_error"}


class Refuse(Exception):
    """An error reply: its status and its message."""


class Drop(Exception):
    """The connection is closed with no reply."""


class Response(Call):
    prompt_key = "input"

    def reply(self, act):
        asked = Asked("responses", "/v1/responses", {}, self.body)
        usage = {"input_tokens": self.input_tokens, "output_tokens": REPLY_TOKENS}
        return Responses().whole(asked, Say(speak(act, self.row, None)[0])) | {"usage": usage}


_CALLS = {"/v1/chat/completions": Completion, "/v1/responses": Response, None: Message}


@dataclass
class Batch:
    id: str
    vendor: str
    calls: dict  # by custom_id
    upload: str | None = None
    created_at: int = field(default_factory=lambda: int(time.time()))
    stage: str = "validating"  # in OpenAI's words
    cancelled: bool = False
    error: str | None = None
    lines: dict = field(default_factory=dict)  # by custom_id: (status, body), or None if unrun

    @property
    def rows(self):
        return [call.row for call in self.calls.values()]

    @property
    def tokens(self):
        return sum(call.input_tokens for call in self.calls.values())

    @property
    def ended(self):
        return self.stage not in ("validating", "in_progress", "finalizing", "cancelling")

    def count(self, holds):
        return sum(bool(holds(line)) for line in self.lines.values())


class Batches:
    def __init__(self):
        self.scripts = {}  # by row: an Act, UNRUN or MISSING for each try; the last repeats
        self.held = False  # batches stay in progress until they are cancelled
        self.finished_when_cancelled = 0  # rows of each batch
        self.lost_creates = []  # for each next create: "request" or "reply" is lost, or a status
        self.queue_tokens = None  # OpenAI's limit
        self.queue_requests = None  # Anthropic's
        self.max_bytes = None  # of a request's body
        self.at_call = lambda name, done: None  # before and after each call; may raise Drop

        self.batches, self.files, self.calls = [], {}, []
        self.tries, self.billed, self.live = Counter(), Counter(), Counter()
        self.tokens = Counter()  # billed: "input" and "output"
        self._random, self._lock = random.Random(1), threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.fake = self

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def base_url(self, provider="openai"):
        return f"http://127.0.0.1:{self._server.server_port}/v1"

    @property
    def accepted(self):
        return [batch for batch in self.batches if not batch.error]

    @property
    def submitted(self):
        """How often each row has been in a batch that was accepted."""
        return Counter(row for batch in self.accepted for row in batch.rows)

    def add(self, vendor, bodies, upload=None, endpoint=None):
        """Take a batch, given its requests by custom_id."""
        kind = _CALLS[endpoint]
        calls = {name: kind(SimpleNamespace(body=orjson.dumps(b))) for name, b in bodies.items()}
        batch = Batch(f"batch_{len(self.batches)}", vendor, calls, upload)
        queue = [batch, *(other for other in self.accepted if not other.ended)]
        if self.queue_requests and sum(len(each.calls) for each in queue) > self.queue_requests:
            raise Refuse(429, "This would exceed the limit on batch requests in the queue.")
        if self.queue_tokens and sum(each.tokens for each in queue) > self.queue_tokens:
            limit = f"Limit: {self.queue_tokens:,} enqueued tokens."
            batch.error = f"Enqueued token limit reached for sim in organization org-1. {limit}"
        self.batches.append(batch)
        return batch

    def serve(self, request):
        for pattern, handle in _ROUTES.items():
            if found := re.fullmatch(pattern, f"{request.method} {request.path}"):
                name = handle.__name__.lstrip("_")
                self.at_call(name, False)
                with self._lock:
                    self.calls.append(name)
                    if KEY not in request.key:
                        raise Refuse(401, f"Incorrect API key provided: {request.key}")
                    if self.max_bytes and len(request.body) > self.max_bytes:
                        raise Refuse(413, "The request is too large.")
                    reply = handle(self, request, *found.groups())
                self.at_call(name, True)
                return reply
        raise Refuse(404, "No such route.")

    def _upload(self, request):
        form = message_from_bytes(f"content-type: {request.type}\r\n\r\n".encode() + request.body)
        parts = {
            part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
            for part in form.get_payload()
        }
        if parts["purpose"] != b"batch":
            raise Refuse(400, "The purpose must be batch.")
        self.files[name := f"file-{len(self.files)}"] = parts["file"]
        about = {"bytes": len(parts["file"]), "created_at": 1, "filename": "f.jsonl"}
        return about | {"id": name, "object": "file", "purpose": "batch", "status": "processed"}

    def _create(self, request):
        lost, order = self.lost_creates and self.lost_creates.pop(0), orjson.loads(request.body)
        if lost == "request":
            raise Drop
        if request.vendor == "openai":
            lines = list(map(orjson.loads, self.files[order["input_file_id"]].splitlines()))
            right = {(line["method"], line["url"]) for line in lines} == {
                ("POST", order["endpoint"])
            }
            bodies = {line["custom_id"]: line["body"] for line in lines}
        else:
            lines = order["requests"]
            right = all(re.fullmatch(r"[\w-]{1,64}", line["custom_id"]) for line in lines)
            bodies = {line["custom_id"]: line["params"] for line in lines}
        if not (right and 0 < len(bodies) == len(lines)):
            raise Refuse(400, "The batch is malformed.")
        batch = self.add(request.vendor, bodies, order.get("input_file_id"), order.get("endpoint"))
        if lost:
            raise (
                Drop
                if lost == "reply"
                else Refuse(lost, "Bad gateway: insufficient_quota of connections.")
            )
        return self._describe(batch)

    def _list(self, request):
        batches = [batch for batch in reversed(self.batches) if batch.vendor == request.vendor]
        if after := request.query.get("after" if request.vendor == "openai" else "after_id"):
            batches = batches[batches.index(self._find(after)) + 1 :]
        page = batches[: int(request.query.get("limit", 20))]
        ends = {"first_id": page[0].id, "last_id": page[-1].id} if page else {}
        data = [self._describe(self._advance(batch)) for batch in page]
        return {"object": "list", "data": data, "has_more": len(batches) > len(page)} | ends

    def _poll(self, request, name):
        return self._describe(self._advance(self._find(name)))

    def _cancel(self, request, name):
        if (batch := self._find(name)).stage not in ("validating", "in_progress"):
            raise Refuse(409, f"Cannot cancel a batch that is {batch.stage}.")
        batch.stage, batch.cancelled = "cancelling", True
        return self._describe(batch)

    def _results(self, request, name, file=None):
        batch = self._find(name)
        form = _openai_line if file else _anthropic_line
        lines = [
            orjson.dumps(form(batch, custom_id, line)) + b"\n"
            for custom_id, line in batch.lines.items()
            if line != MISSING and file in (None, "output" if _answered(line) else "errors")
        ]
        self._random.shuffle(lines)
        return b"".join(lines)

    def _live(self, request):
        call = (Completion if request.vendor == "openai" else Message)(request)
        self.live[call.row] += 1
        return self.answer(call, Act(), batched=False)[1]

    def _find(self, name):
        for batch in self.batches:
            if batch.id == name:
                return batch
        raise Refuse(404, "No such batch.")

    def _advance(self, batch):
        if batch.stage == "validating" and (batch.error or self.held):
            batch.stage = "failed" if batch.error else "in_progress"
        elif batch.stage == "cancelling":
            self._run(batch, self.finished_when_cancelled)
            batch.stage = "cancelled"
        elif not (batch.ended or self.held):
            self._run(batch, len(batch.calls))
            batch.stage = "expired" if None in batch.lines.values() else "completed"
        return batch

    def _run(self, batch, rows):
        batch.lines = dict.fromkeys(batch.calls)
        for name, call in list(batch.calls.items())[:rows]:
            script = self.scripts.get(call.row, [Act()])
            act = script[min(self.tries[call.row], len(script) - 1)]
            self.tries[call.row] += 1
            if act == MISSING:
                self.answer(call, Act(), batched=True)
                batch.lines[name] = MISSING
            elif act != UNRUN:
                batch.lines[name] = self.answer(call, act, batched=True)

    def answer(self, call, act, *, batched):
        """The status and body for one request, which a subclass may replace."""
        if act.status:
            return act.status, _error(act.status, act.code.replace("_", " "))
        self.billed[call.row] += 1
        self.tokens.update(input=call.input_tokens, output=REPLY_TOKENS)
        return 200, call.reply(act)

    def _describe(self, batch):
        if batch.vendor == "openai":
            return _openai_batch(batch)
        return _anthropic_batch(batch, f"{self.base_url()}/messages/batches/{batch.id}/results")


_ROUTES = {
    "POST /v1/files": Batches._upload,
    "POST /v1(?:/messages)?/batches": Batches._create,
    "GET /v1(?:/messages)?/batches": Batches._list,
    r"GET /v1(?:/messages)?/batches/(\w+)": Batches._poll,
    r"POST /v1(?:/messages)?/batches/(\w+)/cancel": Batches._cancel,
    r"GET /v1/messages/batches/(\w+)/results": Batches._results,
    r"GET /v1/files/(\w+)-(output|errors)/content": Batches._results,
    "POST /v1/(?:chat/completions|messages)": Batches._live,
}


def _answered(line):
    return line == MISSING or (line and line[0] == 200)


def _error(status, message):
    kind = _ERROR_TYPES.get(status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def _openai_batch(batch):
    answered = batch.count(_answered)
    failed = len(batch.lines) - answered
    errors = {"object": "list", "data": [{"code": "token_limit_exceeded", "message": batch.error}]}
    return {
        "id": batch.id,
        "object": "batch",
        "endpoint": "/v1/chat/completions",
        "completion_window": "24h",
        "input_file_id": batch.upload,
        "created_at": batch.created_at,
        "status": batch.stage,
        "errors": errors if batch.stage == "failed" else None,
        "output_file_id": f"{batch.id}-output" if answered else None,
        "error_file_id": f"{batch.id}-errors" if failed else None,
        "request_counts": {"total": len(batch.calls), "completed": answered, "failed": failed},
    }


def _openai_line(batch, custom_id, line):
    unrun = {"code": f"batch_{batch.stage}", "message": "This request was not executed."}
    response = line and {"status_code": line[0], "request_id": "req_1", "body": line[1]}
    return {"custom_id": custom_id, "response": response, "error": None if line else unrun}


def _anthropic_batch(batch, results_url):
    answered, unrun = batch.count(_answered), batch.count(lambda line: line is None)
    at = datetime.fromtimestamp(batch.created_at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    running = "canceling" if batch.cancelled else "in_progress"
    return {
        "id": batch.id,
        "type": "message_batch",
        "processing_status": "ended" if batch.ended else running,
        "created_at": at,
        "expires_at": at,
        "ended_at": at if batch.ended else None,
        "cancel_initiated_at": at if batch.cancelled else None,
        "results_url": results_url if batch.ended else None,
        "request_counts": {
            "processing": len(batch.calls) - len(batch.lines),
            "succeeded": answered,
            "errored": len(batch.lines) - answered - unrun,
            "canceled": unrun * batch.cancelled,
            "expired": unrun * (not batch.cancelled),
        },
    }


def _anthropic_line(batch, custom_id, line):
    if line is None:
        result = {"type": "canceled" if batch.cancelled else "expired"}
    elif line[0] == 200:
        result = {"type": "succeeded", "message": line[1]}
    else:
        result = {"type": "errored", "error": line[1]}
    return {"custom_id": custom_id, "result": result}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, size = urlsplit(self.path), int(self.headers.get("content-length", 0))
        request = SimpleNamespace(
            method=self.command,
            path=url.path,
            query=dict(parse_qsl(url.query)),
            vendor="anthropic" if "/messages" in url.path else "openai",
            key=self.headers.get("x-api-key") or self.headers.get("authorization", ""),
            type=self.headers.get("content-type"),
            body=self.rfile.read(size),
        )
        try:
            status, reply = 200, self.server.fake.serve(request)
        except Refuse as refusal:
            status, reply = refusal.args[0], _error(*refusal.args)
        except Drop:
            return
        body = reply if isinstance(reply, bytes) else orjson.dumps(reply)
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET  # noqa: N815 - the library's name

    def log_message(self, *_):
        """Silent."""
