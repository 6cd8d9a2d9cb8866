"""`python -m benchmarks.training FILE`: a trained classifier beside the picker.

FILE is a Parquet file with the columns `text` and `label`.
"""

import tempfile
import time
from pathlib import Path

import click
import polars as pl

import rowcall
from benchmarks.tables import table
from rowcall.testing import FakeModel

UNSEEN = 3000


def scored(model: str, rows: pl.DataFrame, labels: list[str], output: Path) -> list[str]:
    """How many rows the model gets right, how many it is sure of, and its CPU time for each."""
    rows.select("text").write_parquet(file := output.with_suffix(".parquet"))
    job = {"input": str(file), "output": str(output), "model": model, "prompt": "{{ text }}"}
    start = time.process_time()
    rowcall.run(job | {"fields": {"label": labels}}, progress=False)
    milliseconds = 1000 * (time.process_time() - start) / len(rows)
    right = pl.col("label").cast(pl.String) == rows["label"]
    sure = ~pl.col("_unsure")
    figures = pl.read_parquet(output / "results.parquet").select(
        right=right.mean(), p=pl.col("_p").mean(), sure=sure.mean(), both=right.filter(sure).mean()
    )
    return [*(f"{figure:.1%}" for figure in figures.row(0)), f"{milliseconds:.1f} ms"]


@click.command()
@click.argument("file", type=click.Path(exists=True))
@click.option("--answers", "sizes", multiple=True, default=[1500, 8000], help="To train on.")
def main(file: str, sizes: list[int]) -> None:
    """Train on a fake model that gives the data's own labels, and label other rows."""
    data = pl.read_parquet(file).sample(fraction=1, shuffle=True, seed=0)
    unseen, labels = data[:UNSEEN], sorted(set(data["label"]))
    right = dict(data.select(pl.col("text").str.strip_chars(), "label").rows())
    teacher = FakeModel(lambda request: {"label": right[request.prompt.strip()]})
    with tempfile.TemporaryDirectory() as folder:
        picked = scored("local/minilm", unseen, labels, Path(folder, "picker"))
        lines = [["Picker, with names only", "", *picked]]
        for size in sizes:
            known = data.slice(UNSEEN, size).select("text")
            results = rowcall.map(known, teacher, prompt="{{ text }}", fields={"label": labels})
            start = time.process_time()
            trained = rowcall.train(results, text="text", output=Path(folder, "classifier"))
            click.echo(f"{size:,} answers took {time.process_time() - start:.0f} s of CPU.")
            figures = scored(trained.model, unseen, labels, Path(folder, str(size)))
            held_out = f"{trained.fields['label'].agreement:.1%}"
            lines.append([f"Trained on {size:,}", held_out, *figures])
    head = ["Model", "Held-out", "Right", "Mean `_p`", "Sure", "Right when sure", "CPU a row"]
    click.echo(table(head, *lines))


if __name__ == "__main__":
    main()
