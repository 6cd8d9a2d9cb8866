"""A hard budget. The run's Account grants chunks to a Purse in each process that sends."""

from rowcall.engine.budget.account import Account
from rowcall.engine.budget.purse import Paying, Purse, Statement

__all__ = ["Account", "Paying", "Purse", "Statement"]
