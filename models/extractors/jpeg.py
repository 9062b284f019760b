"""Decode a JPEG whose end may be missing.

The decoder refuses a whole picture that lacks its end marker, and paints half a picture grey if
it has one. So where there is doubt, the file is given two different endings: the pixels that then
differ were not in it.
"""

import io

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from fedweave_core.errors import DataError
from fedweave_core.progress import log

_END = b"\xff\xd9"
_NOISE = b"\xaa\xf7" * 32
# A decoder that waits for a restart marker takes no notice of anything else.
_FILLINGS = (bytes(64), _NOISE + b"".join(bytes([0xFF, 0xD0 + n]) + _NOISE for n in range(8)))
_BLANK = bytes(16)  # what a file system leaves after a power cut
_UNPAINTED = 128
_MOST_MISSING = 0.06  # of the rows: what the usual crop takes away


def load_jpeg(data: bytes, shorter_side: int, name: str) -> Image.Image:
    """At no less than `shorter_side`. Raises DataError if more than its last rows are missing."""
    if data.endswith(_BLANK):
        data = data.rstrip(b"\0")
    try:
        image = _decode(data, shorter_side)
        corner = np.asarray(image.getpixel((image.width - 1, image.height - 1)))
        if (np.abs(corner - _UNPAINTED) > 1).any():
            return image
    except OSError:
        image = _decode(data + _END, shorter_side)
    if missing := _missing_share(data.removesuffix(_END).rstrip(b"\xff")):
        if missing > _MOST_MISSING or image.info.get("progressive"):
            raise DataError(f"{name}: cut short, so part of the picture is missing; copy it again")
        log.warning(
            "%s was cut short. It is used without its last %.0f%%.", name, np.ceil(100 * missing)
        )
    return image


def _decode(data: bytes, shorter_side: int | None = None) -> Image.Image:
    image = JpegImageFile(io.BytesIO(data))
    if shorter_side:  # it decodes at down to an eighth of its size, for a fraction of the work
        image.draft(None, (shorter_side, shorter_side))
    image.load()
    return image


def _missing_share(data: bytes) -> float:
    """The share of the rows from the first that depends on what follows `data`."""
    one, other = (np.asarray(_decode(data + filling + _END).convert("L")) for filling in _FILLINGS)
    differs = (one != other).any(axis=1)
    return 1 - differs.argmax() / len(differs) if differs.any() else 0.0
