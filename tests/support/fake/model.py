"""The life of a model call on any route: refused or admitted, queued, answered and billed."""

import asyncio
import random
import re
import time
from collections import Counter, deque
from dataclasses import dataclass, field

import orjson

from tests.support.fake.quota import Quota, openai_style
from tests.support.fake.settings import REPLY_TOKENS, Act, Settings

ROW = re.compile(rb"#(\d+)#")
NO_ROW = -1  # a request that names none, such as a client's probe
FAULTS = (Act(status=500), Act(status=503), Act(line="resets"))


class Call:
    """One request to the model. A subclass speaks one wire format."""

    limit_style = staticmethod(openai_style)
    prompt_key = "messages"

    def __init__(self, request):
        self.request = request
        self.body = orjson.loads(request.body)
        found = ROW.search(request.body)
        self.row = int(found[1]) if found else NO_ROW
        self.input_tokens = len(orjson.dumps(self.body[self.prompt_key])) // 4

    def reply(self, act):
        raise NotImplementedError

    def error(self, code):
        return {"error": {"type": code, "code": code, "message": code.replace("_", " ")}}


@dataclass
class Books:
    """What has been asked and billed since the books were last cleared."""

    tries: Counter = field(default_factory=Counter)  # requests by row
    admitted: Counter = field(default_factory=Counter)  # those that no limit turned away
    billed: Counter = field(default_factory=Counter)
    statuses: Counter = field(default_factory=Counter)
    requests: list = field(default_factory=list)
    connections: set = field(default_factory=set)
    replies: int = 0  # started, and so certain to be billed
    tokens: int = 0
    peak_in_flight: int = 0
    first_request_at: float = 0
    last_reply_at: float = 0


class Model:
    def __init__(self):
        self.random = random.Random(1)
        self.books = Books()
        self.settings = Settings()
        self.quota = Quota(self.settings)
        self.waiting = deque()
        self.busy = 0

    @property
    def in_flight(self):
        return self.busy + len(self.waiting)

    def configure(self, settings):
        if (settings.rpm, settings.tpm) != (self.settings.rpm, self.settings.tpm):
            self.quota = Quota(settings)
        self.settings = settings
        self._start_waiting()

    def take(self, call):
        books = self.books
        if call.row != NO_ROW:
            books.first_request_at = books.first_request_at or time.time()
        books.tries[call.row] += 1
        books.connections.add(call.request.connection)
        if self.settings.record:
            books.requests.append(call)
        if not self._admit(call):
            return
        act = self._choose_act(call.row)
        if act.line == "resets":
            call.request.reset()
        elif act.line == "drips":
            call.request.drip()
        elif act.body is not None:
            call.request.send(act.status or 200, act.body.encode())
        elif act.status:
            self._fail(call, act.status, act.code)
        elif act.line != "hangs":
            self.waiting.append((call, act, self._limit_headers(call)))
            books.peak_in_flight = max(books.peak_in_flight, self.in_flight)
            self._start_waiting()

    def _admit(self, call):
        settings = self.settings
        cost = {"requests": 1, "tokens": call.input_tokens + REPLY_TOKENS}
        if wait_seconds := self.quota.seconds_until(cost):
            retry = f"retry-after: {int(wait_seconds) + 1}\r\n" if settings.limit_headers else ""
            self._fail(call, 429, "rate_limit_exceeded", self._limit_headers(call) + retry)
        elif self.random.random() < settings.throttles:
            self._fail(call, 429, "rate_limit_exceeded")
        elif settings.slots and self.in_flight >= settings.slots + settings.queue:
            self._fail(call, 503, "overloaded")
        else:
            self.quota.charge(cost)
            self.books.admitted[call.row] += 1
            return True
        return False

    def _choose_act(self, row):
        if self.random.random() < self.settings.faults:
            return self.random.choice(FAULTS)
        script = self.settings.scripts.get(row)
        return script[: self.books.admitted[row]][-1] if script else self.settings.everyone

    def _start_waiting(self):
        settings = self.settings
        while self.waiting and (not settings.slots or self.busy < settings.slots):
            if settings.stall_after is not None and self.books.replies >= settings.stall_after:
                return
            call, act, headers = self.waiting.popleft()
            self.busy += 1
            self.books.replies += 1
            seconds = settings.latency_seconds * self.random.lognormvariate(0, settings.sigma)
            loop = asyncio.get_running_loop()
            loop.call_later(seconds + act.delay_seconds, self._finish, call, act, headers)

    def _finish(self, call, act, headers):
        """The reply is billed whether or not anyone is still there to read it."""
        books = self.books
        self.busy -= 1
        books.billed[call.row] += 1
        books.statuses[200] += 1
        books.tokens += call.input_tokens + REPLY_TOKENS
        books.last_reply_at = time.time()
        call.request.send(200, call.reply(act), headers)
        self._start_waiting()

    def _fail(self, call, status, code, headers=""):
        self.books.statuses[status] += 1
        call.request.send(status, call.error(code), headers)

    def _limit_headers(self, call):
        return self.quota.headers(call.limit_style) if self.settings.limit_headers else ""
