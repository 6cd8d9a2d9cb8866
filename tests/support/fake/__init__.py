"""A model provider on loopback, fast enough never to be the bottleneck.

A prompt carries its row as `#<digits>#`, and the right answer for that row is `answer(row)`, so a
test can prove that every answer sits beside its own row.

    settings   what a test can change: limits, latency, and what each row is told
    web        the HTTP server
    quota      rate limits and their headers
    model      admission, slots and the bill, whatever the route
    chat       the routes of the three chat formats
    control    the routes that tests use

A new family of routes is a module with a `routes(model)` function, listed in `__main__`.
"""

from tests.support.fake.settings import LABELS, REPLY_TOKENS, Act, Settings, answer

__all__ = ["LABELS", "REPLY_TOKENS", "Act", "Settings", "answer"]
