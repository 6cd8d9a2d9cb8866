"""The progress bar. Only a run at a terminal imports this, since rich is slow to load."""

from __future__ import annotations

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from rowcall.engine.progress import Progress
from rowcall.report.terminal import harmless


class LiveBar(Live):
    """A line and a bar on stderr, which are there from `start` until `stop`."""

    def __init__(self) -> None:
        super().__init__(console=Console(stderr=True), auto_refresh=False, transient=True)

    def show(self, line: str, progress: Progress) -> None:
        bar = ProgressBar(max(progress.rows, 1), progress.settled, width=60)
        self.update(Group(Text(harmless(line)), bar), refresh=self.is_started)
