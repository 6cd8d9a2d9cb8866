"""The manual's walk from an unlabelled table to a checked one, command by command."""

import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
from playwright.sync_api import expect

from tests.support.browser import chromium

PAGE = Path(__file__).resolve().parents[2] / "docs" / "howto" / "check-labels.md"
AFTER_THE_WALK = "## Score against known answers\n"
TEAMS = ["billing", "shipping", "returns", "account", "bug", "sales"]


def true_team(ticket):
    """The sample tickets go round the teams in order."""
    return TEAMS[(int(ticket.removeprefix("T-")) - 1001) % len(TEAMS)]


def decide(page, tab, rows):
    page.get_by_role("link", name=tab).click()
    for _ in range(rows):
        page.wait_for_selector("main[aria-busy=false] #row")
        ticket = re.search(r"T-\d+", page.locator("#row").inner_text())[0]
        page.keyboard.press(str(TEAMS.index(true_team(ticket)) + 1))
        expect(page.locator("#row")).not_to_contain_text(ticket)


def review(argv, folder):
    with subprocess.Popen(argv, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            with chromium() as browser:
                page = browser.new_page()
                page.goto(server.stdout.readline())
                for tab, rows in (("Least sure", 5), ("Audit", 10)):
                    decide(page, tab, rows)
                    page.get_by_role("link", name="Rows").click()
                    page.wait_for_selector("main[aria-busy=false] #found")
        finally:
            server.send_signal(signal.SIGINT)


def test_the_walk_ends_with_a_checked_table(tmp_path):
    walk, _ = PAGE.read_text().split(AFTER_THE_WALK)
    printed = ""
    for tag, block in re.findall(r"^```(\w+)[^\n]*\n(.*?)^```", walk, re.M | re.S):
        if tag == "yaml":
            job = tmp_path / "shop/job.yaml"
            job.write_text(job.read_text() + block)
        elif tag == "text":
            assert block in printed
        for line in block.splitlines() if tag == "sh" else ():
            argv = [sys.executable, "-m", *shlex.split(line)]
            if "review" in argv:
                review(argv, tmp_path)
            else:
                printed = subprocess.check_output(argv, cwd=tmp_path, text=True)

    table = pl.read_csv(tmp_path / "shop/checked.csv")
    checked = table.filter("_corrected")
    assert len(table) == 36
    assert 10 <= len(checked) <= 15
    assert checked["team"].to_list() == list(map(true_team, checked["ticket_id"]))
    given = pl.read_parquet(tmp_path / "shop/out/results.parquet").drop_nulls("_original")
    assert (given["team"] != given["_original"].struct["team"]).any()
