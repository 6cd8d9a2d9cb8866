"""Read an attachment and make it fit to send: upright, not too large, in a format models take."""

from __future__ import annotations

import asyncio
import errno
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from rowcall.engine.attachments.digests import digest_of, require_size
from rowcall.engine.row import FileRef
from rowcall.errors import Failure, JobError, Kind, Paused, ReasonCode
from rowcall.inputs.files.pdf import count_pages
from rowcall.job import DEFAULT_MAX_SIDE
from rowcall.providers import Attachment
from rowcall.storage import Location

MAX_PIXELS = 150_000_000
# Pillow knows many more, some by running other programs. These are what cameras and scanners make.
_READ = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF")
_SENT_AS_IS = ("JPEG", "PNG", "WEBP")
_NO_FILES = (errno.EMFILE, errno.ENFILE)
_NO_FILES_TRIES, _NO_FILES_WAIT_S = 120, 0.5

_T = TypeVar("_T")


def stand_in(ref: FileRef) -> Attachment:
    """An attachment with no content, by which to estimate tokens before the file is read."""
    media_type = ref.media_type or "image/jpeg"
    pixels = ref.max_side**2 * 3 // 4 if media_type.startswith("image/") else 0
    return Attachment(media_type, b"", ref.name, ref.file_id, pixels, pages=int(not pixels))


async def load(refs: Sequence[FileRef]) -> list[Attachment]:
    """Read the files. Raises Failure if one cannot be sent, or Paused if none can be opened."""
    return await _read_in_thread(lambda: read_files(refs))


async def stand_ins(refs: Sequence[FileRef]) -> list[Attachment]:
    """A `load` that reads no file, for where stored replies are only replayed."""
    return list(map(stand_in, refs))


def read_files(refs: Sequence[FileRef]) -> list[Attachment]:
    """`load`, for a caller that is not async."""
    return list(map(_load, refs))


async def attachment_from(source: Path | str | bytes, max_side: int | None = None) -> Attachment:
    """An attachment from bytes, or from a path that the user gave. Raises JobError."""

    def read() -> Attachment:
        if isinstance(source, bytes):
            return _prepare(source, "attachment", max_side or DEFAULT_MAX_SIDE)
        file = Location.of(source)
        if not (info := file.info()).is_file:
            raise ValueError("there is no such file")
        require_size(info.size)
        return _prepare(file.read_bytes(), file.name, max_side or DEFAULT_MAX_SIDE)

    try:
        return await _read_in_thread(read)
    except (OSError, ValueError) as error:
        name = "those bytes" if isinstance(source, bytes) else source
        raise JobError(f"Cannot attach {name}: {error}.") from error


async def _read_in_thread(read: Callable[[], _T]) -> _T:
    """Wait while the process is out of open files, which is no fault of the attachment."""
    for _ in range(_NO_FILES_TRIES):
        try:
            return await asyncio.to_thread(read)
        except OSError as error:
            if error.errno not in _NO_FILES:
                raise
        await asyncio.sleep(_NO_FILES_WAIT_S)
    raise Paused(
        "This process cannot open another file, so attachments cannot be read. Raise its limit on "
        "open files (ulimit -n), or lower limits.concurrency.",
        ReasonCode.OPEN_FILES,
    )


def _load(ref: FileRef) -> Attachment:
    if ref.file_id:
        return stand_in(ref)
    try:
        data = Location(ref.location).read_bytes() if ref.location else ref.data or b""
        if ref.location and digest_of(data) != ref.digest:
            raise ValueError("it changed during the run")
        return _prepare(data, ref.name, ref.max_side)
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno in _NO_FILES:
            raise
        raise Failure(Kind.INPUT, f"Cannot attach '{ref.name}': {error}.") from error


def _prepare(data: bytes, name: str, max_side: int) -> Attachment:
    from PIL import Image, UnidentifiedImageError

    if data.startswith(b"%PDF"):
        return Attachment("application/pdf", data, name, pages=count_pages(data))
    try:
        return _image(data, name, max_side)
    except (Image.DecompressionBombError, SyntaxError) as error:
        raise ValueError(f"the image is broken or too large ({error})") from error
    except UnidentifiedImageError:
        pass
    try:
        data.decode()
    except UnicodeDecodeError:
        raise ValueError(f"it is not a PDF, UTF-8 text or an image ({', '.join(_READ)})") from None
    return Attachment("text/plain", data, name)


def _image(data: bytes, name: str, max_side: int) -> Attachment:
    from PIL import ExifTags, Image, ImageOps

    with Image.open(io.BytesIO(data), formats=_READ) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise ValueError(f"the image has over {MAX_PIXELS:,} pixels")
        if opened.format == "TIFF" and getattr(opened, "n_frames", 1) > 1:
            raise ValueError("only its first page would be seen. Convert it to a PDF")
        upright = opened.getexif().get(ExifTags.Base.Orientation, 1) == 1
        plain = opened.format in _SENT_AS_IS and opened.mode != "CMYK"
        if plain and upright and max(opened.size) <= max_side:
            pixels = opened.width * opened.height
            return Attachment(f"image/{str(opened.format).lower()}", data, name, pixels=pixels)
        photo = opened.format in ("JPEG", "MPO")
        opened.draft(None, (max_side, max_side))  # lets a JPEG be decoded at a smaller size
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I;16"):
        image = image.point(lambda value: value / 257)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((max_side, max_side))
    kind, out = "jpeg" if photo else "png", io.BytesIO()
    image.save(out, kind, quality=90)
    return Attachment(f"image/{kind}", out.getvalue(), name, pixels=image.width * image.height)
