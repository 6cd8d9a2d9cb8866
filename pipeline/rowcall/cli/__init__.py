"""The `rowcall` command."""

import os

# Arrow and pyreqwest read this as they load. With huge pages, a job of large rows holds about
# 80 MB more.
os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
# They would otherwise keep freed memory for a second, which adds to the peak. In milliseconds.
os.environ.setdefault("MIMALLOC_PURGE_DELAY", "20")
# numpy's threads otherwise spin for work as it loads, on the cores that the run needs.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")

from rowcall.cli.main import main

__all__ = ["main"]
