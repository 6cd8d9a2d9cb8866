"""Embeddings on a cluster."""

import zlib

import numpy as np


def test_workers_give_each_row_its_own_vector_in_whole_requests(redis, provider, job):
    redis.worker_process().ready()
    job.edit(model={"api": "embeddings"}, schema=None, prompt="{{ text }}")
    job.load(200)
    job.run(*redis.flags)
    checksums = [list(zlib.crc32(text.encode()).to_bytes(4)) for text in job.rows["text"]]
    vectors = job.output.results["embedding"].to_numpy()
    assert np.round(vectors * 255).tolist() == checksums
    assert provider.stats.requests == 4
