"""A cheap stage answers the rows that it is sure of, and an audit certifies them."""

from rowcall.engine.cascade.findings import Findings

__all__ = ["Findings"]
