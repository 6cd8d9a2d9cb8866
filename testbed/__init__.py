"""What the tests and the benchmarks both run rowcall against. It is not in the wheel.

fake        the fake model provider
acts        the usual things to have it do to a request
provider    the fake provider in a process of its own
rig         a folder, and the processes that are started in it
process     one of those processes
fork_server starts the command without importing it again
job         a job's files, its command and its output
cluster     real Redis and workers
sentinel    a master, its replica and their sentinels
chaos       a cluster whose parts are killed at random
cascade     the cascade's training and audit, in memory
programs    where the real servers are installed
"""

import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
ROWCALL = Path(sys.executable).with_name("rowcall")
