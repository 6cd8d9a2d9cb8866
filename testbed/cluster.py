"""Real Redis and real workers, on loopback."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

import psutil
import redis

from testbed.job import ROWCALL
from testbed.programs import program
from testbed.rig import free_port

PASSWORD = "redis-password-0123456789"


class Redis:
    """A server with a password. Started again, it is empty unless `options` make it persist.

    `tls` is True, or the certificate of another server, to share.
    """

    def __init__(self, rig, *options, tls=False):
        self._rig, self.port = rig, free_port()
        self._folder = tempfile.mkdtemp(dir=rig.folder)
        self.url = f"redis{'s' if tls else ''}://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.flags = ("--broker", self.url)
        self.certificate = _certificate(self._folder) if tls is True else tls
        ports = ("--port", self.port)
        if tls:
            ports = ("--port", 0, "--tls-port", self.port, "--tls-auth-clients", "no")
            self.key = self.certificate.replace("cert.pem", "key.pem")
            ports += ("--tls-cert-file", self.certificate, "--tls-key-file", self.key)
            ports += ("--tls-ca-cert-file", self.certificate, "--tls-replication", "yes")
        self._options = (*ports, "--bind", "127.0.0.1", "--requirepass", PASSWORD, *options)
        self.client = redis.from_url(self.url, **{"ssl_ca_certs": self.certificate} if tls else {})
        self.start()

    def start(self):
        server = program("redis-server")
        self.process = self._rig.start(server, *self._options, "--save", "", cwd=self._folder)
        self.process.until_it_says("ready to accept")

    def kill(self):
        self.process.kill()

    def names(self, pattern="*"):
        return sorted(key.decode() for key in self.client.scan_iter(pattern))

    def worker(self, *flags, processes=1, **variables):
        """Start `rowcall worker` with these environment variables. None removes one."""
        command = (ROWCALL, "worker", *self.flags, "--processes", processes, *flags)
        return Worker(self._start(command, variables), processes)

    def worker_process(self, **variables):
        """Start the process that `rowcall worker` would, with no supervisor. This is quicker."""
        command = (sys.executable, "-m", "rowcall_workers")
        return Worker(self._start(command, {"CELERY_BROKER_URL": self.flags[1]} | variables))

    def _start(self, command, variables):
        merged = self._rig.environment | variables
        environment = {name: str(value) for name, value in merged.items() if value is not None}
        return self._rig.start(*command, env=environment)


class Worker:
    def __init__(self, process, processes=1):
        self.process, self._processes = process, processes

    @property
    def log(self):
        lines = self.process.stderr.splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]

    def logged(self, message, **facts):
        wanted = (facts | {"message": message}).items()
        return [entry for entry in self.log if wanted <= entry.items()]

    def ready(self, lives=None):
        """Wait until this many processes, by default its first ones, have taken up work."""
        lives = lives or self._processes
        self.process.until(lambda: len(self.logged("ready")) >= lives, "the worker to be ready")
        return self

    @property
    def children(self):
        return psutil.Process(self.process.pid).children()

    def kill_child(self):
        """Kill the process that sends requests, and leave its supervisor."""
        for child in self.children[:1]:
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def drain(self):
        os.kill(self.process.pid, signal.SIGTERM)


def _certificate(folder):
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -days 2"
        " -subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return f"{folder}/cert.pem"
