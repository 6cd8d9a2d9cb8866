"""A plain run loads only what it needs, and a job's own code finds Python as it usually is."""

BY_OTHER_JOBS = {"pandas", "polars", "httpx", "rich", "redis", "scipy", "PIL", "genai_prices"}
OWN_CODE = """
import pandas, pyarrow

notes = open({notes!r}, "w")  # never closed, so it is written only as Python shuts down

def check(answer, row):
    notes.write(str(pyarrow.array(pandas.Series([1.0, None])).null_count))
"""


def test_a_plain_run_imports_no_library_that_it_does_not_use(rig, job):
    run = job.start(env=rig.environment | {"PYTHONVERBOSE": "1"}).exits(0)
    lines = (line.split("'") for line in run.stderr.splitlines() if line.startswith("import '"))
    imported = {line[1] for line in lines}
    assert "pyarrow" in imported
    assert not imported & BY_OTHER_JOBS
    job.verify()


def test_a_jobs_code_can_give_pandas_to_arrow_and_leave_a_file_open(job):
    notes = job.folder / "notes.txt"
    (job.folder / "own_code.py").write_text(OWN_CODE.format(notes=str(notes)))
    job.edit(validators=["own_code:check"])
    job.run("--allow-code")
    assert notes.read_text() == "1" * 20
