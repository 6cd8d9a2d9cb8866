"""What is read from a trial, for the tables and the chart alike."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.trial import Trial

Figures = dict[str, dict[str, Trial]]  # by scenario, then by tool


@dataclass(frozen=True)
class Reading:
    value: float
    text: str
    sound: bool = True  # False if the run lost rows or did not end, so that it cannot win


@dataclass(frozen=True)
class Measure:
    scenario: str
    title: str
    read: Callable[[Trial], Reading]
    more_is_better: bool = False
    caption: str = ""  # a measure that has one gets a panel in the chart

    def ranking(self, figures: Figures) -> list[tuple[str, Reading]]:
        """Each tool's reading, best first."""
        sign = -1 if self.more_is_better else 1
        readings = {tool: self.read(t) for tool, t in figures.get(self.scenario, {}).items()}
        return sorted(readings.items(), key=lambda each: (not each[1].sound, sign * each[1].value))


def _count(value: float, unit: str = "") -> Reading:
    return Reading(value, f"{value:,.0f}{unit}")


def _seconds(value: float) -> Reading:
    return Reading(value, f"{value:.1f} s")


def _if_whole(trial: Trial, reading: Reading) -> Reading:
    """A figure stands only for a run that ended with every row right."""
    if trial.ending != "finished":
        word = "unfinished" if trial.ending == "stopped" else "crashed"
        return Reading(reading.value, word, sound=False)
    if lost := trial.rows - trial.right:
        return Reading(reading.value, f"{reading.text}, {lost:,} lost", sound=False)
    return reading


def _rate(trial: Trial) -> Reading:
    return _if_whole(trial, _count(trial.right / trial.seconds))


def _rate_while_sending(trial: Trial) -> Reading:
    return _count(trial.rows_answered / trial.sending_seconds if trial.sending_seconds else 0)


def _time(trial: Trial) -> Reading:
    return _if_whole(trial, _seconds(trial.seconds))


def _right(trial: Trial) -> Reading:
    return _count(trial.right)


def _answered(trial: Trial) -> Reading:
    return _count(trial.rows_answered)


def _throttled(trial: Trial) -> Reading:
    return Reading(trial.throttled, f"{trial.throttled:,}", sound=trial.right == trial.rows)


def _paid_twice(trial: Trial) -> Reading:
    return _if_whole(trial, _count(trial.billed_twice))


def _first_request(trial: Trial) -> Reading:
    if trial.first_request_seconds is None:
        text = f"over {trial.seconds:.0f} s" if trial.ending == "stopped" else trial.ending
        return Reading(trial.seconds, text, sound=False)
    return _seconds(trial.first_request_seconds)


def _memory(trial: Trial) -> Reading:
    if trial.first_request_seconds is None:
        return Reading(trial.peak_mb, f"{trial.peak_mb:,}+ MB", sound=False)
    return _count(trial.peak_mb, " MB")


MEASURES = [
    Measure("overhead", "Rows a second", _rate, True, "A fast server, start-up included"),
    Measure("overhead", "Rows a second while sending", _rate_while_sending, True),
    Measure("overhead", "Rows right", _right, True),
    Measure("quota", "Time under a rate limit", _time, caption="No tool is told the limit"),
    Measure("quota", "Requests refused", _throttled),
    Measure("quota", "Rows answered", _answered, True),
    Measure("quota", "Rows right", _right, True),
    Measure("faults", "Time on a flaky server", _time, caption="One request in twenty fails"),
    Measure("faults", "Rows answered", _answered, True),
    Measure("faults", "Rows right", _right, True),
    Measure("crash", "Answers paid for twice", _paid_twice, caption="Killed halfway, then rerun"),
    Measure("crash", "Time to finish after the kill", _time),
    Measure("crash", "Rows right", _right, True),
    Measure("scale", "Time to the first request", _first_request, caption="A million rows"),
    Measure("scale", "Peak memory", _memory, caption="A million rows, first 30 s"),
    Measure("scale", "Rows answered", _answered, True),
]
