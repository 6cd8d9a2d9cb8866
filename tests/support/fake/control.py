"""The routes through which a test steers the provider and reads its books."""

from dataclasses import replace

import orjson

from tests.support.fake.model import NO_ROW, Books
from tests.support.fake.settings import Act


def routes(model):
    return {
        "/control/settings": lambda request: request.send(200, change(model, request.body)),
        "/control/clear": lambda request: request.send(200, clear(model)),
        "/control/stats": lambda request: request.send(200, stats(model)),
        "/control/tries": lambda request: request.send(200, model.books.tries),
        "/control/requests": lambda request: request.send(200, requests(model)),
    }


def change(model, body):
    changes = orjson.loads(body)
    if "everyone" in changes:
        changes["everyone"] = Act(**changes["everyone"])
    if "scripts" in changes:
        scripts = changes["scripts"].items()
        changes["scripts"] = {int(row): [Act(**act) for act in acts] for row, acts in scripts}
    model.configure(replace(model.settings, **changes))


def clear(model):
    model.books = Books()


def stats(model):
    books = model.books
    return {
        "requests": books.tries.total(),
        "billed": books.billed.total(),
        "rows_answered": len(books.billed.keys() - {NO_ROW}),
        "billed_twice": sum(count - 1 for row, count in books.billed.items() if row != NO_ROW),
        "tokens": books.tokens,
        "throttled": books.statuses[429],
        "overloaded": books.statuses[503],
        "connections": len(books.connections),
        "in_flight": model.in_flight,
        "peak_in_flight": books.peak_in_flight,
        "first_request_at": books.first_request_at,
        "last_reply_at": books.last_reply_at,
    }


def requests(model):
    return [
        {"row": c.row, "path": c.request.path, "headers": c.request.headers, "body": c.body}
        for c in model.books.requests
    ]
