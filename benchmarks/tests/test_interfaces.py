"""The timing of features still works."""

from benchmarks.interfaces import measure


def test_a_job_of_several_features_is_timed_and_its_tool_is_really_called():
    timing = measure("A tool, called+where+repeat", 10, "command")
    assert timing.requests == 10 * 2 * 2
    assert timing.cpu_seconds > 0
