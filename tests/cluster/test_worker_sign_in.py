"""A worker's cloud credentials, and where a job can make it send them."""

import pytest

from rowcall.backends.cluster.worker.permissions import WorkerPermissions
from rowcall.errors import JobError
from rowcall.job import Job
from testbed.sign_in import HOSTS, FakeClouds, certify


def check(pairs, **model):
    job = Job(input="in", output="out", prompt="{{ text }}", model={"name": "m"} | model)
    WorkerPermissions(pairs).check(job)


def test_a_worker_signs_in_by_itself_and_renews(rig, redis, vendor, job):
    with FakeClouds(vendor, rig.folder, certify(rig.folder)) as clouds:
        vendor.script = lambda call: clouds.valid.clear() if call.row == 3 else None
        job.edit(model=clouds.model("google", api_key_env=None), limits={"concurrency": 2})
        worker = redis.worker(**clouds.variables()).ready()
        job.run(*redis.flags)  # the coordinator has no credentials
    job.verify()
    assert set(job.output.results["_attempts"]) == {1}
    assert len(set(clouds.admitted)) == 2
    assert not [token for token in clouds.issued if token in worker.process.output]


def test_a_worker_that_cannot_sign_in_leaves_the_job_to_one_that_can(rig, redis, vendor, job):
    with FakeClouds(vendor, rig.folder, certify(rig.folder)) as clouds:
        preset = {"provider": "bedrock", "region": "us-east-1"}
        job.edit(model=preset | {"base_url": None, "api_key_env": None})
        redis.worker_process(
            **clouds.variables() | {"AWS_CONTAINER_CREDENTIALS_FULL_URI": None}
        ).ready()
        run = job.start(*redis.flags, "--wait-for-workers", 600)
        run.until_it_says("cannot get aws credentials")
        redis.worker_process(**clouds.variables())
        run.exits(0)
    job.verify()
    assert set(vendor.billed.values()) == {1}


@pytest.mark.parametrize("cloud", ["google", "aws"])
def test_a_host_that_only_the_cloud_runs_needs_no_permission(cloud):
    check([], base_url=f"https://{HOSTS[cloud]}/v1", sign_in=cloud)


@pytest.mark.parametrize("settings", [{"provider": "azure"}, {"sign_in": "azure"}])
def test_an_azure_resource_may_be_anyones_so_it_must_be_named(settings, monkeypatch):
    monkeypatch.delenv("AZURE_OPENAI_API_KEY", raising=False)
    host = HOSTS["azure"]
    others = [f"AZURE_OPENAI_API_KEY={host}", "sign_in:azure=other.openai.azure.com"]
    with pytest.raises(JobError, match=f"--allow-key sign_in:azure={host}"):
        check(others, base_url=f"https://{host}", **settings)
    check([f"sign_in:azure={host}"], base_url=f"https://{host}", **settings)


@pytest.mark.parametrize(
    ("cloud", "url"),
    [
        ("azure", "http://acme.openai.azure.com"),
        ("azure", "https://acme.openai.azure.com.example.com"),
        ("azure", "https://acme.openai.azure.com@example.com"),
        ("azure", "https://acme.westus.cloudapp.azure.com"),
        ("azure", "https://aiplatform.googleapis.com"),
        ("google", "https://storage.googleapis.com"),
        ("google", "https://aiplatform.storage.googleapis.com"),
        ("google", "https://example.com/aiplatform.googleapis.com"),
        ("google", "http://127.0.0.1:8000"),
        ("aws", "https://bedrock-runtime.s3-us-west-2.amazonaws.com"),
        ("aws", "https://abc.execute-api.us-east-1.amazonaws.com"),
        ("aws", "https://bedrock-mantle.us-east-1.api.aws.example.com"),
    ],
)
def test_no_job_and_no_permission_sends_them_to_another_host(cloud, url):
    pair = f"sign_in:{cloud}={url.split('/')[2].rpartition('@')[2]}"
    with pytest.raises(JobError, match="go only to that cloud's own hosts"):
        check([pair], base_url=[f"https://{HOSTS[cloud]}/v1", url], sign_in=cloud)
