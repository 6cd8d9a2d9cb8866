"""The flex tier on a cluster."""

from rowcall.backends.cluster.state import LEASE_S
from testbed.acts import RIGHT
from testbed.fake import Act


def test_a_slow_or_refused_flex_request_is_bought_once(rig, redis, vendor):
    redis.worker_process().ready()
    job = rig.job(vendor)
    job.load(10)
    job.edit(model={"service_tier": "flex"}, limits={"outage": 3})
    vendor.scripts = {0: [Act(delay_seconds=LEASE_S + 1)], 1: [Act(status=503)] * 6 + [RIGHT]}
    job.run(*redis.flags)

    job.verify()
    assert {call.body["service_tier"] for call in vendor.requests} == {"flex"}
    assert set(vendor.billed.values()) == set(job.output.results["_attempts"]) == {1}
