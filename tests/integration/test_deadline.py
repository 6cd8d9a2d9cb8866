"""The deadline that each of a job's models really gets."""

import pytest

import rowcall
from rowcall.testing import FakeModel, failure


@pytest.mark.parametrize(
    ("settings", "limits", "seconds"),
    [
        ({}, {}, 120),
        ({"effort": "high"}, {}, 819),
        ({"effort": "high"}, {"concurrency": 2}, 819),
        ({"effort": "high"}, {"timeout": 120}, 120),
        ({"extra_body": {"max_tokens": 8000}}, {}, 400),
        ({"extra_body": {"service_tier": "flex"}}, {}, 900),
        ({"service_tier": "flex"}, {}, 900),
        ({"service_tier": "flex", "effort": "high"}, {"rpm": 6000}, 1599),
        ({"service_tier": "flex"}, {"timeout": 60}, 900),
        ({"service_tier": "flex"}, {"timeout": 7200}, 7200),
        ({"max_tokens": 128_000}, {}, 3600),
    ],
)
def test_the_default_deadline_fits_the_output_cap(settings, limits, seconds):
    model = FakeModel(**settings)
    agent = rowcall.Agent(model, limits=limits)
    rowcall.map(["Hi"], agent, progress=False)
    agent.ask("Hi")
    assert [request.timeout_s for request in model.requests] == [seconds, seconds]


def test_a_fallback_has_a_deadline_of_its_own():
    first, second = FakeModel([failure("refusal")]), FakeModel(effort="high")
    rowcall.map(["Hi"], first, fallback=second, progress=False)
    assert [request.timeout_s for request in first.requests + second.requests] == [120, 819]
