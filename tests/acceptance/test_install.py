"""A new user's first minute: install the wheel, `rowcall init`, `rowcall run`."""

import sys
from pathlib import Path

import pytest

from testbed.acts import says
from testbed.fake import KEY
from testbed.job import ROWCALL, Output

CHECKOUT = Path(__file__).parents[2]
TICKETS = 36


@pytest.mark.no_fork
def test_init_and_run_work_from_an_installed_wheel(rig):
    """Only rowcall itself is installed afresh. Its dependencies are those of the tests."""
    uv, site = (sys.executable, "-m", "uv"), rig.folder / "site"
    rig.start(*uv, "build", "--wheel", "--out-dir", "dist", CHECKOUT).exits(0)
    [wheel] = rig.folder.glob("dist/*.whl")
    install = ("pip", "install", "--python", sys.executable, "--no-deps", "--target", site)
    rig.start(*uv, *install, wheel).exits(0)
    rig.environment["PYTHONPATH"] = str(site)
    found = rig.start(sys.executable, "-c", "import rowcall; print(rowcall.__file__)").exits(0)
    assert Path(found.stdout.strip()).is_relative_to(site)

    rowcall = site / "bin" / "rowcall"
    assert "rowcall run 'my demo/job.yaml'" in rig.start(rowcall, "init", "my demo").exits(0).said
    rig.start(rowcall, "run", "my demo/job.yaml").exits(0)

    output = Output(rig.folder / "my demo" / "out")
    assert output.counts == (TICKETS, 0, 0)
    first = ["billing", "shipping", "returns", "account", "bug", "sales"]
    assert output.results["team"].head(6).to_list() == first


@pytest.mark.parametrize("taken", ["job.yaml", "tickets.parquet"])
def test_init_overwrites_nothing(rig, taken):
    (rig.folder / taken).write_text("mine")
    assert f"would overwrite {taken}" in rig.start(ROWCALL, "init", ".").exits(2).said
    assert {path.name: path.read_text() for path in rig.folder.glob("*.*")} == {taken: "mine"}


def test_init_says_why_it_cannot_write(rig):
    (rig.folder / "file").touch()
    assert "Not a directory" in rig.start(ROWCALL, "init", "file/demo").exits(2).said


@pytest.mark.parametrize("vendor", ["openai", "anthropic", "ollama"])
def test_the_starter_job_works_with_each_model_line_that_it_offers(rig, provider, vendor):
    rig.start(ROWCALL, "init", ".").exits(0)
    file = rig.folder / "job.yaml"
    text = file.read_text()
    [offered] = [word for word in text.split() if word.startswith(f"{vendor}/")]
    file.write_text(text.replace("\nmodel: local/minilm", f"\nmodel: {offered}"))
    # The fake provider stands in for the vendor.
    provider.set(everyone=says({"team": "bug"}))
    rig.environment["FAKE_KEY"] = KEY
    redirect = [f"model.base_url={provider.base_url(vendor)}", "model.api_key_env=FAKE_KEY"]
    rig.start(ROWCALL, "run", file, *(f"--set={setting}" for setting in redirect)).exits(0)
    assert Output(rig.folder / "out").results["team"].to_list() == ["bug"] * TICKETS
