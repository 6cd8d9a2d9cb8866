"""When each request may leave: windows, pacing, retries and outages."""

from rowcall.flow.channel import Channel, Stopped, Ticket
from rowcall.flow.limits import Limits

__all__ = ["Channel", "Limits", "Stopped", "Ticket"]
