"""When each request may leave: windows, pacing, retries and outages."""

from rowcall.flow.channel import Channel, Stopped, Ticket
from rowcall.flow.dispatch import Found, Wait
from rowcall.flow.limits import Limits

__all__ = ["Channel", "Found", "Limits", "Stopped", "Ticket", "Wait"]
