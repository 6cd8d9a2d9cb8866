"""Make the command start and end sooner, where only rowcall's own code runs in its process."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress

from rowcall.cli.json_output import JsonOutput


class QuickExit:
    """Ends the process without freeing its thousand modules one by one, if that is `allowed`.

    It waits for threads and exit handlers as usual. Make it before any of those is registered.
    """

    allowed = False

    def __init__(self) -> None:
        self.code: object = None  # as given to `sys.exit`
        atexit.register(self._exit)

    def _exit(self) -> None:
        if self.allowed and isinstance(self.code, int):
            with suppress(OSError, ValueError):  # Python's own exit reports a stream that is broken
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(self.code)


def trim_process(*, allow_code: bool = False) -> None:
    """Leave out the work at start and exit that only a job's own code could need.

    Call it before anything imports Arrow.
    """
    if JsonOutput.current().owns_process and not allow_code:
        _import_arrow_without_pandas()
        QuickExit.allowed = True


def _import_arrow_without_pandas() -> None:
    """Arrow imports pandas, if that is installed, to see whether its first array is made from it.

    That takes a fifth of a small run. Arrow looks only once, so pandas is hidden only that long.
    """
    import pyarrow as pa

    sys.meta_path.insert(0, _NoPandas)
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(_NoPandas)


class _NoPandas:
    """An import finder under which pandas seems not to be installed."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
