"""One self-contained HTML page about a job's results, whose size does not follow the rows."""

from rowcall.report.page.render import page_of

__all__ = ["page_of"]
