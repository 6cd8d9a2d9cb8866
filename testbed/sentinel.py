"""A real master, its replica and their sentinels, on loopback."""

import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import redis

from testbed.cluster import PASSWORD, Redis
from testbed.programs import program
from testbed.rig import free_port

MASTER_NAME = "tickets"
SENTINEL_PASSWORD = "sentinel-password-0123456789"


class Sentinel:
    """One sentinel with a password of its own, which alone is enough to call a master down."""

    def __init__(self, rig, master, down_after_s):
        self.port = free_port()
        lines = [
            "bind 127.0.0.1",
            f"requirepass {SENTINEL_PASSWORD}",
            f"sentinel monitor {MASTER_NAME} 127.0.0.1 {master.port} 1",
            f"sentinel auth-pass {MASTER_NAME} {PASSWORD}",
            f"sentinel down-after-milliseconds {MASTER_NAME} {down_after_s * 1000}",
            f"sentinel failover-timeout {MASTER_NAME} 5000",
        ]
        tls = {}
        if master.certificate:
            tls = {"ssl": True, "ssl_ca_certs": master.certificate}
            lines += ["port 0", f"tls-port {self.port}", "tls-auth-clients no"]
            lines += [f"tls-cert-file {master.certificate}", f"tls-key-file {master.key}"]
            lines += [f"tls-ca-cert-file {master.certificate}", "tls-replication yes"]
        else:
            lines.append(f"port {self.port}")
        file = Path(tempfile.mkdtemp(dir=rig.folder)) / "sentinel.conf"
        file.write_text("\n".join(lines) + "\n")
        self.process = rig.start(program("redis-server"), file, "--sentinel")
        self.client = redis.Redis("127.0.0.1", self.port, password=SENTINEL_PASSWORD, **tls)
        self.process.until_it_says("+slave")

    def master_port(self):
        return self.client.sentinel_get_master_addr_by_name(MASTER_NAME)[1]


class SentinelGroup:
    """`url` lists a sentinel that is down, and then one that is up."""

    def __init__(self, rig, tls=False, down_after_s=2):
        options = ("--masterauth", PASSWORD, "--repl-diskless-sync-delay", 0)
        self.master = Redis(rig, *options, tls=tls)
        options += ("--replicaof", "127.0.0.1", self.master.port)
        self.replica = Redis(rig, *options, tls=self.master.certificate)
        self.replica.process.until_it_says("finished with success")
        self.sentinel = Sentinel(rig, self.master, down_after_s)
        scheme = "sentinels" if tls else "sentinel"
        ports = (free_port(), self.sentinel.port)
        self.url = ";".join(f"{scheme}://:{PASSWORD}@127.0.0.1:{port}/0" for port in ports)
        self.url += f"?master_name={MASTER_NAME}&sentinel_password={SENTINEL_PASSWORD}"
        if tls:
            self.url += f"&ssl_ca_certs={self.master.certificate}"
        self.flags = ("--broker", self.url)

    def worker(self, *flags, **options):
        return self.master.worker(*self.flags, *flags, **options)  # the last --broker holds

    def worker_process(self):
        return self.master.worker_process(CELERY_BROKER_URL=self.url)

    def stop_replicating(self):
        """From now on, the replica misses the master's writes."""
        self.replica.client.config_set("masterauth", "wrong")
        self.replica.client.client_kill_filter(_type="master")

    def kill_master(self):
        self.master.kill()

    def freeze_master(self):
        """Its connections stay open and say nothing, as when its machine loses power."""
        self.master.process.signal(signal.SIGSTOP)

    def demote_master(self):
        """A planned failover, in which the old master takes writes for some seconds more."""

        def begun():
            with suppress(redis.ResponseError):  # until the sentinel has heard from the replica
                return self.sentinel.client.execute_command("SENTINEL FAILOVER", MASTER_NAME)

        self.sentinel.process.until(begun, "the failover to begin")

    def wait_for_failover(self):
        self.sentinel.process.until(
            lambda: self.sentinel.master_port() == self.replica.port, "the replica to be promoted"
        )
