import gc
import os
import signal

import pytest

from testbed.fake import FakeProvider
from testbed.fork_server import ForkServer

pytest.register_assert_rewrite("testbed.job")
# A shell starts a background job with Ctrl-C ignored, which the tested programs would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The clouds' libraries ask a metadata address when they find no credentials, and no test may.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AZURE_TOKEN_CREDENTIALS="EnvironmentCredential",
    NO_GCE_CHECK="true",
)
# Tests run side by side, and idle threads of BLAS and llama.cpp spin on cores that others need.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_THREAD_LIMIT="1")


def pytest_addoption(parser):
    parser.addoption("--no-fork", action="store_true", help="start every command as a shell would")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from going through all that the tests import, time after time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def fork_servers(pytestconfig):
    """Two of them, so that one run and the next hash strings differently, as real runs do."""
    from testbed.rig import clean_environment

    count = 0 if pytestconfig.getoption("no_fork") else 2
    servers = [ForkServer(clean_environment()) for _ in range(count)]
    yield servers
    for server in servers:
        server.close()


@pytest.fixture
def rig(request, tmp_path, fork_servers):
    """Starts providers, jobs and programs, and stops them all when the test ends."""
    from testbed.rig import Rig  # here, so that unit tests do not wait for polars

    no_fork = request.node.get_closest_marker("no_fork")
    with Rig(tmp_path, () if no_fork else fork_servers) as rig:
        yield rig


@pytest.fixture
def provider(rig):
    """A fake provider that answers every row rightly and at once, in a process of its own."""
    return rig.provider()


@pytest.fixture
def vendor():
    """The same provider in a thread of the test, where functions can script it."""
    with FakeProvider() as vendor:
        yield vendor


@pytest.fixture
def job(rig, provider):
    """A job of twenty tickets that asks `provider`."""
    job = rig.job(provider)
    job.load(20)
    return job
