"""The corrections file: read as people type it, and written without harm to the rest."""

import csv
import random
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from rowcall.engine.corrections import CorrectionConflict, Corrections, CorrectionsFile, seen_digest
from rowcall.errors import JobError
from testbed.settings import job_from

SCHEMA = {
    "type": "object",
    "properties": {
        "team": {"enum": ["billing", "bug"]},
        "tags": {"type": "array", "items": {"enum": ["refund", "urgent"]}},
        "names": {"type": "array", "items": {"type": "string"}},
        "count": {"type": "integer", "minimum": -5},
        "spam": {"type": "boolean"},
        "note": {"type": ["string", "null"]},
    },
    "required": ["team", "tags", "names", "count", "spam", "note"],
}
WRITTEN = ["fixed.csv", "fixed.tsv", "fixed.jsonl", "fixed.parquet"]


def job_with(folder, name="fixed.csv", text=None, **settings):
    if text is not None:
        (folder / name).write_bytes(text.encode())
    job = {"input": "in.csv", "output": "out", "model": "ollama/m", "prompt": "{{ text }}"}
    return job_from(job | {"key": "id", "schema": SCHEMA, "corrections": name} | settings, folder)


def values_of(job):
    return {key: dict(each.values) for key, each in Corrections.read(job).entries.items()}


def test_cells_are_read_as_people_type_them(tmp_path):
    text = (
        "Checked by hand\n\nID,Team, TAGS ,count,Spam,note,why\n"
        '1, BUG ,Urgent; refund,3.0,Yes,,x\n,,,,,,\n2,,"[""REFUND""]",-2,0,NULL,\n'
        "3,,[],,,007,\n4,,,,,,only a note\n1,bug,,,,late,\n"
    )
    job = job_with(tmp_path, text=text)
    assert values_of(job) == {
        "1": {
            "team": "bug",
            "tags": ["urgent", "refund"],
            "count": 3,
            "spam": True,
            "note": "late",
        },
        "2": {"tags": ["refund"], "count": -2, "spam": False, "note": None},
        "3": {"tags": [], "note": "007"},
    }
    assert Corrections.read(job).table["count"].to_pylist() == [3, -2, None]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('id,team,note\n1,bug,"a\nb"\n\n2,bananas,\n', r"line 5: 'bananas' is no value of 'team'"),
        ("id,team\n1,bug\n2,bug\n1,billing\n", r"line 4: .* another 'team' than .*line 2"),
        ("id,count\n1,-9\n", r"line 2: .*at least -5"),
        ("id,count\n1,2.5\n", r"line 2: '2.5'"),
        ("id,team\n1,null\n", r"line 2: 'null'"),
        ("id,tags\n1,refund; late\n", r"line 2: .*late"),
        ('id,names\n1,"Acme, Inc."\n', r"line 2: Commas"),
        ("id,team\n,bug\n", r"line 2: It has no id"),
        ("ticket,team\n1,bug\n", r"no column 'id'"),
        ("id,taem\n1,bug\n", r"no column 'team'"),
        ("id,team\n1,bug,x,y\n", r"Line 2 has 4 cells"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, said):
    with pytest.raises(JobError, match=said):
        Corrections.read(job_with(tmp_path, text=text))


@pytest.mark.parametrize("name", WRITTEN)
def test_whatever_is_saved_reads_back_unchanged(tmp_path, name):
    draw, job, saved = random.Random(0), job_with(tmp_path, name), {}
    pieces = [
        "=1+1",
        "'",
        '"',
        ",",
        ";",
        "\t",
        "\r\n",
        "\n",
        " ",
        "null",
        "@a",
        "-5",
        "007",
        "é",
        "7",
    ]

    def text():
        return "".join(draw.choices(pieces, k=draw.randint(0, 3)))

    for _ in range(60):
        key = text() or "1"
        values = {"note": draw.choice([text(), text(), None]), "names": [text()], "count": -3}
        values = dict(draw.sample([*values.items(), ("spam", False), ("tags", [])], 2))
        if key in saved and draw.random() < 0.5:
            CorrectionsFile(job).remove(key, expected=saved.pop(key))
        else:
            seen = seen_digest(job, {"text": text()})
            saved[key] = CorrectionsFile(job).save(
                key, values, seen=seen, random=draw.random() < 0.5, expected=saved.get(key)
            )
            assert saved[key].values == values
        assert Corrections.read(job).entries == saved
    for key in list(saved):
        CorrectionsFile(job).remove(key, expected=saved.pop(key))
    assert values_of(job) == {}


def test_no_cell_is_a_formula(tmp_path):
    CorrectionsFile(job_with(tmp_path)).save("=A1", {"note": "@SUM(1)", "count": -3})
    with (tmp_path / "fixed.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert (row["id"], row["note"], row["count"]) == ("'=A1", "'@SUM(1)", "-3")


def test_saving_keeps_the_files_other_rows_columns_and_form(tmp_path):
    job = job_with(tmp_path, text='Title\r\n\r\nID;Team;Why\r\n1;BUG;"a;b"\r\n2;bug;mine\r\n')
    (tmp_path / "fixed.csv").chmod(0o600)
    file = CorrectionsFile(job)
    entry = file.save("2", {"team": "Billing"}, expected=Corrections.read(job).entries["2"])
    assert entry.values == {"team": "billing"}
    file.remove("2", expected=entry)
    lines = (tmp_path / "fixed.csv").read_bytes().decode().split("\r\n")
    assert lines[2].startswith("ID;Team;Why;")
    assert [line.rstrip(";") for line in lines[:2] + lines[3:]] == [
        *("Title", "", '1;BUG;"a;b"', "2;;mine", "")
    ]
    assert (tmp_path / "fixed.csv").stat().st_mode & 0o777 == 0o600


def test_a_parquet_file_keeps_its_types(tmp_path):
    path = tmp_path / "fixed.parquet"
    pl.DataFrame({"id": [1], "tags": [["refund"]], "weight": [0.5]}).write_parquet(path)
    CorrectionsFile(job_with(tmp_path, path.name)).save("2", {"tags": ["urgent"]})
    assert pl.read_parquet(path).select("id", "tags", "weight").rows() == [
        (1, ["refund"], 0.5),
        (2, ["urgent"], None),
    ]


def test_a_change_made_elsewhere_is_not_overwritten(tmp_path):
    job = job_with(tmp_path)
    first = CorrectionsFile(job).save("1", {"team": "bug"})
    with pytest.raises(CorrectionConflict):
        CorrectionsFile(job).save("1", {"team": "billing"})
    (tmp_path / "fixed.csv").write_text("id,team\n1,billing\n")
    with pytest.raises(CorrectionConflict) as conflict:
        CorrectionsFile(job).remove("1", expected=first)
    assert conflict.value.current.values == {"team": "billing"}
    with pytest.raises(JobError, match="bananas"):
        CorrectionsFile(job).save("2", {"team": "bananas"})
    assert values_of(job) == {"1": {"team": "billing"}}


def test_saves_at_the_same_time_lose_none(tmp_path):
    job = job_with(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: CorrectionsFile(job).save(str(n), {"count": n}), range(12)))
    assert values_of(job) == {str(n): {"count": n} for n in range(12)}
