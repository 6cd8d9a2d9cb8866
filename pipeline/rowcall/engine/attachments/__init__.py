"""Images and documents: found and fingerprinted while planning, and loaded only to be sent."""

from rowcall.engine.attachments.load import attachment_from, load, stand_in
from rowcall.engine.attachments.refs import Attacher

__all__ = ["Attacher", "attachment_from", "load", "stand_in"]
