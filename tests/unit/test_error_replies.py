"""What vendors' error replies and limit headers are taken to mean."""

import orjson
import pytest

from rowcall.errors import Kind, Throttled
from rowcall.providers import Model, Request
from rowcall.providers.credentials.kinds import FixedKey
from rowcall.providers.exchange import Declined, may_be_billed
from rowcall.providers.remote import wire_for
from rowcall.providers.wires.replies.rate_limits import (
    ANTHROPIC_LIMIT_HEADERS,
    OPENAI_LIMIT_HEADERS,
    read_quota,
)

KEY = "sk-test-0123456789abcdefghijklmn"
MODEL = Model(name="m", base_url="http://127.0.0.1:1/v1")
WIRE = wire_for(MODEL, MODEL.urls[0], FixedKey(MODEL, MODEL.urls[0], KEY))


def read(status, body):
    return WIRE.decode(status, orjson.dumps(body), Request(()))


def error(message, **more):
    return {"error": {"message": message, **more}}


def over_quota(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"links": []}, {"retryDelay": "23.5s"}]
    return [error("You exceeded your current quota", code=429, details=details)]


@pytest.mark.parametrize(
    ("status", "body", "hint", "kind"),
    [
        (403, {"error": "Your team has used all available credits"}, "credit", Kind.SERVER),
        (429, {"error": "Your team has used all available credits"}, "credit", Kind.SERVER),
        (429, error("Suspended", type="exceeded_current_quota_error"), "credit", Kind.SERVER),
        (429, [error("Your prepayment credits are depleted.")], "credit", Kind.SERVER),
        (400, error("Budget has been exceeded!"), "credit", Kind.REJECTED),
        (200, error("Pay", code=402), "credit", Kind.SERVER),
        (404, error("No endpoints found"), "access", Kind.SERVER),
        (401, error(f"Incorrect API key {KEY}"), "access", Kind.SERVER),
        (400, error("max_tokens must be at least 1"), "setting", Kind.REJECTED),
        (400, error("The prompt is too long"), "row", Kind.REJECTED),
        (400, error("Filtered", code="content_filter"), "row", Kind.REFUSAL),
        (413, "", "row", Kind.REJECTED),
        (400, error(f"Who knows, {KEY}"), "unknown", Kind.REJECTED),
        (400, error("Cannot read 'my credits are depleted'"), "unknown", Kind.REJECTED),
        (200, error("Who knows", code=400), "unknown", Kind.REJECTED),
    ],
)
def test_an_error_reply_is_ready_to_be_the_rows_or_the_jobs(status, body, hint, kind):
    declined = read(status, body)
    assert (type(declined), declined.hint, declined.kind) == (Declined, hint, kind)
    said, _, advice = str(declined).partition(" (A text that is too long")
    assert said.rstrip(".") in str(declined.pause)
    assert ("`split`" in advice) == (hint == "row" and kind is Kind.REJECTED)
    assert KEY not in f"{declined} {declined.pause}"
    assert not may_be_billed(declined)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (error("Failed to generate JSON.", code="json_validate_failed"), Kind.INVALID),
        (error("Tool choice is required", code="tool_use_failed"), Kind.INVALID),
        (error("Something new about response_format", failed_generation="{"), Kind.INVALID),
        (error("The model produced invalid content."), Kind.INVALID),
        (error("max completion tokens reached before generating a document"), Kind.TRUNCATED),
    ],
)
def test_a_400_about_the_models_output_was_billed_and_is_no_rejection(body, kind):
    failure = read(400, body)
    assert (failure.kind, may_be_billed(failure)) == (kind, True)


def test_a_full_flex_tier_costs_no_attempt():
    assert isinstance(read(498, error("No capacity", code="capacity_exceeded")), Throttled)


def test_geminis_wait_is_read_from_the_body_unless_the_quota_is_daily():
    by_minute = read(429, over_quota("GenerateRequestsPerMinutePerProjectPerModel"))
    assert (type(by_minute), by_minute.retry_after_s) == (Throttled, 23.5)
    daily = read(429, over_quota("GenerateRequestsPerDayPerProjectPerModel"))
    assert (type(daily), daily.retry_after_s) == (Throttled, 3600)
    assert "The daily quota GenerateRequestsPerDay" in str(daily)


@pytest.mark.parametrize("odd", [[None], [{"violations": [3]}], [{"retryDelay": "soon"}], [[]]])
def test_details_that_make_no_sense_are_ignored(odd):
    assert read(429, error("Slow down", details=odd)).retry_after_s is None


@pytest.mark.parametrize(
    ("limit", "remaining", "reset", "period", "per_minute"),
    [
        ("10000", "9999", "6ms", None, 10_000),
        ("500", "100", "48s", None, 500),
        ("60", "59", "1s", None, 60),
        ("500", "499", "59s", None, 500),  # a fixed window of a minute
        ("500", "499", "1798897254", None, 500),  # a Unix time
        ("10000", "9999", "8.64s", None, None),
        ("10000", "9996", "30.1s", None, None),
        ("500000", "499999", "172.799999ms", None, None),
        ("14400", "14370", "2m59.56s", None, None),
        ("1000", None, "11h3m", None, None),
        ("2500", "2499", "24", "60", 2500),
        ("100", "99", "0", "10", 600),
        ("150", "149", "0", "86400", None),
    ],
)
def test_a_limit_header_is_a_pace_only_if_its_period_is_short(
    limit, remaining, reset, period, per_minute
):
    parts = {"limit": limit, "remaining": remaining, "reset": reset, "renewalperiod": period}
    headers = {f"x-ratelimit-{part}-requests": value for part, value in parts.items()}
    paces = [each.per_minute for each in read_quota(headers.get, OPENAI_LIMIT_HEADERS).values()]
    assert paces == ([per_minute] if per_minute else [])


def test_a_clock_that_is_behind_does_not_make_a_limit_daily():
    parts = {"limit": "50", "remaining": "49", "reset": "1970-01-01T00:28:48Z"}
    headers = {f"anthropic-ratelimit-requests-{part}": value for part, value in parts.items()}
    assert read_quota(headers.get, ANTHROPIC_LIMIT_HEADERS)["requests"].per_minute == 50
