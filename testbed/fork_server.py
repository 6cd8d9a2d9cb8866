"""Starts the command, or a worker, as a fork of a process that has already imported it.

Importing takes four fifths of a small run, and the tests make more than a thousand such runs. A
fork is still a process of its own: it has its own session, folder, environment and output, takes
real signals, and ends through the interpreter's usual exit.

`python -m testbed.fork_server FD` is the server. `ForkServer` starts and asks it.
"""

import gc
import importlib
import os
import runpy
import site
import subprocess
import sys
import threading
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from testbed import CHECKOUT, ROWCALL

# What most commands import. The rest is still imported on first use, as in the installed command.
_PRELOADED = (
    "rowcall.cli",  # first, as it sets variables that libraries read when they load
    "rowcall.runner",
    "rowcall.cli.attend",
    "rowcall.cli.chain",
    "rowcall.inputs.formats.parquet",
    "rowcall.backends.cluster.coordinator.coordinator",
    "rowcall.backends.cluster.connection.transport",
    "rowcall_workers.registration",
    "celery.apps.worker",
    "celery.bin.celery",
    "testbed.fake",
)
_MODULES = ("rowcall", "rowcall_workers", "celery", "testbed.fake")
_PROGRAMS = [[str(ROWCALL)], *([sys.executable, "-m", module] for module in _MODULES)]
# A fork is too late to change the variables that are read when the interpreter starts.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ")


class ForkServer:
    """A running server. It ends when it is closed, or when this process does."""

    def __init__(self, environment):
        self._fixed = _read_at_start(environment)
        self._connection, theirs = Pipe()
        self._lock = threading.Lock()
        with theirs:
            self._server = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                cwd=CHECKOUT,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,  # forks inherit its buffering, which must be a file's
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def close(self):
        self._connection.close()
        self._server.wait()

    def can_start(self, argv, options):
        """Whether a fork would do just what `subprocess.Popen(argv, **options)` does."""
        return (
            any(argv[: len(program)] == program for program in _PROGRAMS)
            and options.keys() == {"cwd", "env"}
            and _read_at_start(options["env"]) == self._fixed
        )

    def start(self, argv, stdout, stderr, cwd, env):
        """Start a program, whose output goes to the files at these paths."""
        return Fork(self, self.ask("start", argv, stdout, stderr, cwd, dict(env)))

    def ask(self, *request):
        with self._lock:
            self._connection.send(request)
            return self._connection.recv()


class Fork:
    """A program that the server has started, with the `pid`, `poll` and `wait` of a `Popen`."""

    def __init__(self, server, pid):
        self._server, self.pid, self._exit_code = server, pid, None

    def poll(self):
        return self._reap(os.WNOHANG)

    def wait(self):
        return self._reap(0)

    def _reap(self, flags):
        if self._exit_code is None:
            self._exit_code = self._server.ask("reap", self.pid, flags)
        return self._exit_code


def _read_at_start(environment):
    names = environment.keys() - {"PYTHONPATH"}  # which `_run` reads
    return {name: environment[name] for name in names if name.startswith(_READ_AT_START)}


def _serve(connection):
    """Answer requests until there are no more. Only a fork returns, with the words to run."""
    while True:
        try:
            verb, *arguments = connection.recv()
        except EOFError:
            sys.exit()
        if verb == "reap":
            ended, status = os.waitpid(*arguments)
            connection.send(os.waitstatus_to_exitcode(status) if ended else None)
        elif os.fork() == 0:
            argv, *surroundings = arguments
            with connection:
                os.setsid()
                connection.send(os.getpid())  # only now can its group be signalled
            _enter(*surroundings)
            return argv


def _enter(stdout, stderr, cwd, env):
    """Give this process the output, folder and environment that it was asked to have."""
    for stream, path in ((sys.stdout, stdout), (sys.stderr, stderr)):
        with Path(path).open("w") as file:
            os.dup2(file.fileno(), stream.fileno())
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)


def _run(argv):
    """Run a script, or `python -m MODULE`, as the interpreter would."""
    if folders := os.environ.get("PYTHONPATH"):
        sys.path[1:1] = folders.split(os.pathsep)
        site.execsitecustomize()
    if argv[0] == sys.executable:
        sys.argv, sys.path[0] = argv[2:], str(Path.cwd())
        runpy.run_module(argv[2], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = argv, str(Path(argv[0]).parent)
        runpy.run_path(argv[0], run_name="__main__")


if __name__ == "__main__":
    for module in _PRELOADED:
        importlib.import_module(module)
    gc.freeze()  # or each fork's first collection would copy all of this memory
    _run(_serve(Connection(int(sys.argv[1]))))
