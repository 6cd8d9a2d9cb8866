"""`rowcall eval`."""

from __future__ import annotations

import click

from rowcall.cli import options


@click.command(
    "eval",
    epilog="\b\nExamples:\n"
    "  rowcall eval job.yaml --gold team=true_team\n"
    "  rowcall eval job.yaml --gold team --gold-file checked.parquet --as main --as shorter",
)
@options.job_or_output
@options.gold(required=True)
@options.gold_file
@options.gold_key
@click.option(
    "--as",
    "names",
    multiple=True,
    metavar="NAME",
    help="Score this variant. Give several to compare them; `main` is the plain run.",
)
@click.option(
    "--target",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.95,
    show_default=True,
    help="The accuracy for which to find a threshold.",
)
@click.option("--json", "as_json", is_flag=True, help="Print an object by field.")
def evaluate(
    path: str,
    columns: dict[str, str],
    gold_file: str | None,
    key: str | None,
    names: tuple[str, ...],
    target: float,
    as_json: bool,
) -> None:
    """Score a job's answers against gold, or compare its variants.

    Failed and pending rows count as wrong, and rows without gold are left out. No model is called.
    """
    import json
    from dataclasses import asdict

    from rowcall.report import scores

    with options.reaching(path):
        gold, runs = scores.Gold(columns, gold_file, key), scores.find_runs(path, names)
        if len(runs) > 1:
            compared = scores.compare(runs, gold, target)
            data = {field: asdict(each) for field, each in compared.items()}
            texts = [scores.describe_comparison(*pair) for pair in compared.items()]
        else:
            scored = scores.evaluate(runs[0], gold, target)
            data = {field: asdict(each) for field, each in scored.items()}
            texts = [scores.describe_score(*pair) for pair in scored.items()]
    # Escaped to ASCII, JSON holds nothing that a terminal would act on.
    click.echo(json.dumps(data, indent=2) if as_json else "\n\n\n".join(texts))
