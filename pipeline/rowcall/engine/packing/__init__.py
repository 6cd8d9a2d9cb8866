"""Several rows in one request, so that long instructions are paid for once."""

from rowcall.engine.packing.convoy import Convoy
from rowcall.engine.packing.packer import Packer
from rowcall.engine.packing.trial import choose_size, trial_ids

__all__ = ["Convoy", "Packer", "choose_size", "trial_ids"]
