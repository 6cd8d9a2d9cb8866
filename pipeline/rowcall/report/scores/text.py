"""Scores as text for a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from rich.cells import cell_len

from rowcall.report.scores.statistics import Comparison, Confusion, CoveragePoint, Score
from rowcall.report.terminal import KEY_CHARS, one_line

_LABEL_WIDTH = 32
_TEXT_WIDTH = 56
_LISTED_LABELS = 30
_MATRIX_LABELS = 12
_MIX_UPS = 10
_CUTS = 5


def describe(found: Mapping[str, Score | Comparison]) -> list[str]:
    """A report for each field."""
    return [
        _score(field, each) if isinstance(each, Score) else _comparison(field, each)
        for field, each in found.items()
    ]


def _score(field: str, score: Score) -> str:
    head = [f"{_name(field)}: {_accuracy(score)} right, {score.right:,} of {score.rows:,} rows"]
    if score.failed or score.pending:
        head.append(
            f"Counted as wrong: {score.failed:,} failed and {score.pending:,} pending rows."
        )
    parts = [
        [*head, *_gold_caveats(score)],
        _items(score),
        _labels(score),
        _shares(score),
        _confusion(score.confusion) if score.confusion else [],
        _calibration(score),
        _coverage(score),
        _mistakes(score),
    ]
    return "\n\n".join(filter(None, map("\n".join, parts)))


def _comparison(field: str, comparison: Comparison) -> str:
    scores, best = comparison.variants, comparison.variants[comparison.best]
    lines = [f"{_name(field)}: {len(scores)} variants on the same {best.rows:,} rows"]
    if comparison.not_shared:
        lines.append(f"Left out: {comparison.not_shared:,} rows that only some variants have.")
    lines += _gold_caveats(best)
    header = [
        "variant",
        "right (95% interval)",
        "item F1" if best.items else "macro F1",
        "no answer",
    ]
    header += [f"kept at {_target(best)}", "tokens", "cost", "s/row"]
    rows = [
        [
            name,
            _accuracy(score),
            _decimal(score.items.f1 if score.items else score.macro_f1),
            f"{score.failed + score.pending:,}",
            _share(score.at_target.coverage if score.at_target else None),
            f"{score.tokens:,}",
            "-" if score.cost is None else f"${score.cost:,.4f}",
            _decimal(score.seconds_per_row),
        ]
        for name, score in scores.items()
    ]
    lines += ["", *_table(header, rows), ""]
    for name, difference in comparison.differences.items():
        low, high = (100 * end for end in difference.interval)
        verdict = "is more than noise" if difference.beyond_noise else "may be noise"
        p = f"= {difference.p_value:.2g}" if difference.p_value >= 0.001 else "< 0.001"
        lines += [
            f"{comparison.best} leads {name} by {100 * difference.lead:.1f} points "
            f"({low:.1f} to {high:.1f}), which {verdict} (p {p}).",
            f"  Rows that only {comparison.best} gets right: {difference.only_best:,}. "
            f"Rows that only {name} does: {difference.only_other:,}.",
        ]
    return "\n".join(lines)


def _gold_caveats(score: Score) -> Iterator[str]:
    if score.skipped:
        yield f"Left out: {score.skipped:,} skipped rows."
    if score.without_gold:
        yield f"Left out: {score.without_gold:,} rows without gold."
    if score.not_drawn:
        yield f"Left out: {score.not_drawn:,} corrections of rows that were not drawn at random."
    if score.without_gold and not score.random:
        yield (
            "These figures hold for the whole table only if the rows with gold are a random "
            "sample. If they are, --random adds each label's true share."
        )
    if score.among_examples:
        yield f"Left out: {score.among_examples:,} rows that are among the job's examples."
    elif score.among_examples is None:
        yield "Rows among the job's examples may be counted: the prompt's columns are not kept."
    if foreign := score.foreign_labels:
        shown = ", ".join(map(_name, foreign[:5])) + (", ..." if foreign[5:] else "")
        yield f"Gold has labels that the field lacks, so their rows are all wrong: {shown}"


def _items(score: Score) -> Iterator[str]:
    if not (items := score.items):
        return
    yield (
        f"Items: precision {_share(items.precision)}, recall {_share(items.recall)}, "
        f"F1 {_decimal(items.f1)} ({items.found:,} found of {items.gold:,} in gold, "
        f"and {items.predicted - items.found:,} extra)."
    )
    for title, counts in (("Most often missed", items.missed), ("Most often extra", items.extra)):
        if counts:
            yield f"  {title}: " + ", ".join(f"{_name(item)} ({n:,})" for item, n in counts.items())


def _labels(score: Score) -> Iterator[str]:
    if not score.labels:
        return
    labels = list(score.labels.items())
    if len(labels) > _LISTED_LABELS:
        yield f"The {_LISTED_LABELS} weakest of {len(labels):,} labels (--json has all):"
        labels = sorted(labels, key=lambda pair: pair[1].f1)[:_LISTED_LABELS]
    rows = [
        [_name(name), _share(s.precision), _share(s.recall), _decimal(s.f1), f"{s.gold:,}"]
        for name, s in labels
    ]
    rows.append(["(mean)", "", "", _decimal(score.macro_f1), ""])
    yield from _table(["label", "precision", "recall", "F1", "gold rows"], rows)


def _shares(score: Score) -> Iterator[str]:
    if not score.shares:
        return
    largest = sorted(score.shares.items(), key=lambda pair: -pair[1].share)
    more = f" The {_LISTED_LABELS} largest (--json has all):" if largest[_LISTED_LABELS:] else ""
    yield f"Shares of the whole table, corrected for the model's errors.{more}"
    rows = [
        [_name(name), _with_interval(each.share, each.interval), _share(each.predicted)]
        for name, each in largest[:_LISTED_LABELS]
    ]
    yield from _table(["label", "share (95% interval)", "the model says"], rows)


def _confusion(confusion: Confusion) -> Iterator[str]:
    names = list(map(_name, confusion.labels))
    if len(names) <= _MATRIX_LABELS:
        unanswered = any(row[-1] for row in confusion.rows)
        columns = len(names) + 1 if unanswered else len(names)
        header = ["gold \\ answer", *map(str, range(1, len(names) + 1)), "none"][: columns + 1]
        rows = [
            [f"{number:>2} {name}", *(f"{count:,}" if count else "." for count in row[:columns])]
            for number, (name, row) in enumerate(zip(names, confusion.rows, strict=True), 1)
        ]
        yield from _table(header, rows)
        return
    cells = [
        (count, gold, answer)
        for gold, row in enumerate(confusion.rows)
        for answer, count in enumerate(row)
        if count and gold != answer
    ]
    names.append("(none)")
    commonest = sorted(cells, key=lambda cell: -cell[0])[:_MIX_UPS]
    if rows := [[names[gold], names[answer], f"{n:,}"] for n, gold, answer in commonest]:
        yield "The commonest mix-ups (--json has the whole matrix):"
        yield from _table(["gold", "answer", "rows"], rows, left=(0, 1))


def _calibration(score: Score) -> Iterator[str]:
    if not (found := score.calibration):
        if not score.items:
            yield "No probabilities. For a label, `probabilities: true` or `samples` adds them."
        return
    yield f"Calibration: p is off by {100 * found.error:.1f} points, over {found.rows:,} answers."
    rows = [
        [f"{b.low:.1f} to {b.high:.1f}", f"{b.rows:,}", _share(b.mean_p), _share(b.accuracy)]
        for b in found.bins
    ]
    yield from _table(["p", "rows", "mean p", "right"], rows)


def _coverage(score: Score) -> Iterator[str]:
    if not score.coverage:
        return
    if cut := score.at_target:
        yield (
            f"For {_target(score)} right, accept p >= {_threshold(cut)}: that keeps "
            f"{_share(cut.coverage)} of rows, {_accuracy(cut)} right."
        )
    else:
        yield f"No threshold on p reaches {_target(score)} right."
    cuts = score.coverage[:: -max(len(score.coverage) // _CUTS, 1)][::-1]
    rows = [[_threshold(cut), _share(cut.coverage), _share(cut.accuracy)] for cut in cuts]
    yield from _table(["p at least", "rows kept", "right"], rows)


def _mistakes(score: Score) -> Iterator[str]:
    if not score.mistakes:
        return
    yield "The most confident mistakes:" if score.calibration else "The first mistakes:"
    by_key = any(mistake.key is not None for mistake in score.mistakes)
    rows = [
        [
            one_line(mistake.key or "", KEY_CHARS) if by_key else str(mistake.index),
            _decimal(mistake.p),
            _name(mistake.gold),
            _name(mistake.predicted),
            one_line(mistake.text or "", _TEXT_WIDTH),
        ]
        for mistake in score.mistakes
    ]
    header = ["key" if by_key else "_index", "p", "gold", "answer", "text"]
    yield from _table(header, rows, left=(2, 3, 4))


def _table(
    header: Sequence[str], rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)
) -> Iterator[str]:
    """Lay out a table, aligned right but for the columns in `left`. No line is wrapped."""
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        gaps = [" " * (width - cell_len(cell)) for width, cell in zip(widths, row, strict=True)]
        cells = [cell + gaps[n] if n in left else gaps[n] + cell for n, cell in enumerate(row)]
        yield ("  " + "  ".join(cells)).rstrip()


def _accuracy(found: Score | CoveragePoint) -> str:
    return _with_interval(found.accuracy, found.interval)


def _with_interval(share: float, interval: tuple[float, float]) -> str:
    low, high = interval
    return f"{_share(share)} ({100 * low:.1f} to {100 * high:.1f})"


def _threshold(cut: CoveragePoint) -> str:
    return f"{cut.threshold:.6f}".rstrip("0").rstrip(".")


def _target(score: Score) -> str:
    return f"{100 * score.target:g}%"


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def _decimal(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _name(label: str) -> str:
    return one_line(label, _LABEL_WIDTH)
