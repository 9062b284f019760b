"""Decode pictures as cameras write them, and prepare them for a network."""

from functools import cache

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fedweave_core.errors import DataError
from fedweave_core.samples import MediaFile
from models.extractors.framing import Framing
from models.extractors.media import MAX_PIXELS, open_media

# Not EPS and the like, for which Pillow would start another program.
_FORMATS = ("JPEG", "PNG", "HEIF", "AVIF", "WEBP", "TIFF", "GIF", "BMP", "PPM", "JPEG2000")


def read_picture(media: MediaFile, framing: Framing) -> np.ndarray:
    """The network input for a file. Its format is told from its content, never from its name."""
    formats = _formats()
    with open_media(media) as file:
        try:
            image = Image.open(file, formats=formats)
            # A JPEG decodes at up to an eighth of its size for a fraction of the work.
            image.draft(None, (framing.resized, framing.resized))
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            ImageOps.exif_transpose(image, in_place=True)
            return prepare(image, framing)
        except UnidentifiedImageError:
            raise DataError(f"{media}: not a picture in a known format") from None
        except Image.DecompressionBombError:
            raise DataError(f"{media}: over {MAX_PIXELS // 10**6} megapixels; shrink it") from None
        except (ValueError, SyntaxError, RuntimeError) as error:
            raise DataError(f"{media}: {error}") from error


@cache
def _formats() -> list[str]:
    from pillow_heif import register_heif_opener

    register_heif_opener()
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def prepare(image: Image.Image, framing: Framing) -> np.ndarray:
    """Channels by height by width: resized, cropped at the centre and normalised."""
    white = 255.0
    if image.mode.startswith(("I", "F")):
        # One scale for all pictures, or a near wall would look like a far one.
        white = framing.white_level or (1.0 if image.mode == "F" else 65535.0)
        image = Image.fromarray(np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0))
    elif image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(backdrop, image.convert("RGBA")).convert("RGB")
    elif image.mode != "RGB":
        image = image.convert("RGB")
    method = Image.Resampling[framing.interpolation.upper()]
    image = image.resize((framing.width, framing.height), method, framing.box(*image.size))
    pixels = np.asarray(image)
    planes = pixels.transpose(2, 0, 1) if pixels.ndim == 3 else np.stack([pixels] * 3)
    mean, std = np.array([framing.mean, framing.std], np.float32)[..., None, None]
    result = planes.astype(np.float32, order="C")
    if image.mode == "F":
        result.clip(0, white, out=result)
    result -= mean * white
    result *= 1 / (std * white)
    return result
