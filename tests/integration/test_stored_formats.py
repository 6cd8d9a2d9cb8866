"""An output folder of any released format opens whole, and none of its answers is bought again."""

import shutil
from pathlib import Path

import pytest

import rowcall
from rowcall.storage.ledger import FORMAT_VERSION
from tests.support.fake import answer

STORED = Path(__file__).resolve().parents[1] / "stored"


@pytest.mark.filterwarnings("ignore::rowcall.FailedRows")
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_segments_and_a_leftover_journal_give_every_row(version, tmp_path):
    shutil.copytree(STORED / f"format-{version}", tmp_path, dirs_exist_ok=True)
    results = rowcall.run(tmp_path / "job.yaml", progress=False)  # its model's address is dead
    assert results.answers == [answer(1), answer(2), answer(2), None, answer(4)]
    assert results.errors["kind"].to_list() == ["refusal"]
    assert results.table["_cost"].min() > 0
    assert results.summary.run.ok + results.summary.run.failed == 0
