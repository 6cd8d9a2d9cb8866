"""Azure's Batch API: OpenAI's, with other limits, and with files that must be given an expiry."""

from __future__ import annotations

import asyncio
import math
import time
from datetime import datetime
from typing import IO, Any

from rowcall.errors import Failure, Kind
from rowcall.providers.batch.api import Batch
from rowcall.providers.batch.openai import OpenAIBatches

# A resource may hold 500 files that never expire, or 10,000 that do. This is the longest expiry.
_EXPIRY = {"anchor": "created_at", "seconds": 30 * 86_400}
_PROCESSING = ("uploaded", "pending", "running")
_PROCESSING_S = 600.0
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.1, 5.0
_SPELLINGS = {"inprogress": "in_progress", "canceling": "cancelling", "canceled": "cancelled"}


class AzureBatches(OpenAIBatches):
    """A client for the Batch API of an Azure OpenAI resource."""

    max_requests = 100_000
    embeds = False
    upload_fields = {f"expires_after[{name}]": str(value) for name, value in _EXPIRY.items()}  # noqa: RUF012
    create_fields = {"output_expires_after": _EXPIRY}  # noqa: RUF012

    async def upload(self, requests: IO[bytes]) -> str:
        """Upload the file, and wait until it is processed: Azure makes no batch of it before."""
        file, wait_s = await self.send_file(requests), _FIRST_WAIT_S
        with self.reading():
            name = str(file["id"])
        give_up_at = time.monotonic() + _PROCESSING_S
        while (status := str(file.get("status") or "processed").lower()) in _PROCESSING:
            if time.monotonic() > give_up_at:
                message = f"Azure has not processed the file {name} in {_PROCESSING_S:g} s"
                raise Failure(Kind.SERVER, message)
            await asyncio.sleep(wait_s)
            wait_s = min(2 * wait_s, _LONGEST_WAIT_S)
            file = await self.call("GET", f"/files/{name}")
        if status != "processed":
            cause = self.wire.scrub(str(file.get("status_details") or status))
            raise Failure(Kind.REJECTED, f"Azure could not process the file {name}: {cause}")
        return name

    async def newer_than(self, batch_id: str | None, created_at: float) -> list[Batch]:
        """Read the whole list, whose order Azure does not promise. A missed batch is paid twice."""
        listed = await super().newer_than(None, -math.inf)
        return [each for each in listed if each.created_at >= created_at and each.id != batch_id]

    def read_batch(self, data: Any) -> Batch:
        """Read a batch in OpenAI's form, or in Azure's own, with capitals and dates."""
        status = data["status"].lower()
        times = {
            name: datetime.fromisoformat(value).timestamp()
            for name, value in data.items()
            if name.endswith("_at") and isinstance(value, str)
        }
        return super().read_batch(data | times | {"status": _SPELLINGS.get(status, status)})
