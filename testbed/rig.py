"""Owns a test's folder and every process that it starts."""

import itertools
import os
import socket

from testbed.fake import KEY
from testbed.job import KEY_VARIABLE, Job
from testbed.process import Process
from testbed.provider import ProviderProcess


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def clean_environment():
    """This process's variables, with the fake provider's key and without those that would harm."""
    environment = os.environ | {KEY_VARIABLE: KEY}
    environment |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
    for name in ("ROWCALL_BROKER", "ROWCALL_QUEUE", "CELERY_BROKER_URL"):
        environment.pop(name, None)  # a developer's own cluster gets no test's rows
    # Without bytecode, every start of the command compiles rowcall again.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment


class Rig:
    """Given `fork_servers`, it has them take turns to start the programs that they can."""

    def __init__(self, folder, fork_servers=()):
        self.folder = folder
        self.logs = folder / "logs"
        self.logs.mkdir()
        self.environment = clean_environment() | {"XDG_STATE_HOME": str(folder / "state")}
        self._fork_servers = itertools.cycle(fork_servers)
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()

    def start(self, *argv, **options):
        """Start a program in the background. `options` are those of `subprocess.Popen`."""
        options = {"cwd": self.folder, "env": self.environment} | options
        argv = [str(word) for word in argv]
        server = next(self._fork_servers, None)
        if server and not server.can_start(argv, options):
            server = None
        self._processes.append(Process(argv, self.logs, server, **options))
        return self._processes[-1]

    def provider(self, port=0, **settings):
        provider = ProviderProcess(self.start, port)
        provider.set(**settings)
        return provider

    def job(self, provider, name="job"):
        return Job(self.start, self.folder / name, provider)
