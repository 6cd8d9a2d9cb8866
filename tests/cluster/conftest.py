import pytest

from testbed.cluster import Redis
from testbed.rig import Rig


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, fork_servers):
    """Redis and four worker processes, which the tests of one file share."""
    with Rig(tmp_path_factory.mktemp("cluster"), fork_servers) as rig:
        redis = Redis(rig)
        for worker in [redis.worker_process() for _ in range(4)]:
            worker.ready()
        yield redis


@pytest.fixture
def redis(rig):
    """A Redis of the test's own, with no worker yet."""
    return Redis(rig)
