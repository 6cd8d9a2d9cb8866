"""Partitions, and notes of what was published, by which a run reads only what has changed.

A job without `partition_by` is one partition, so it is either done whole or left as it is.
"""
