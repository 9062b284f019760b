"""Decode pictures as cameras write them, and prepare them for a network."""

import io
import struct
from contextlib import suppress
from functools import cache, lru_cache
from typing import IO

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from fedweave_core.errors import DataError
from fedweave_core.samples import MediaFile
from models.extractors.framing import Framing
from models.extractors.jpeg import load_jpeg
from models.extractors.media import MAX_JPEG_PIXELS, MAX_PIXELS, open_media

# Not EPS and the like, for which Pillow would start another program.
_FORMATS = ("PNG", "HEIF", "AVIF", "WEBP", "TIFF", "GIF", "BMP", "PPM", "JPEG2000")

# Pillow would refuse a phone's 200 megapixels, though they are never decoded in full.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_JPEG_PIXELS)


def read_picture(media: MediaFile, framing: Framing) -> np.ndarray:
    """The network input for a file. Its format is told from its content, never from its name."""
    with open_media(media) as file:
        try:
            image = _load(file, framing.resized, str(media))
            with suppress(SyntaxError, TypeError, struct.error):  # a damaged EXIF block
                ImageOps.exif_transpose(image, in_place=True)
            return prepare(image, framing, media.gain)
        except UnidentifiedImageError:
            raise DataError(f"{media}: not a picture in a known format") from None
        except Image.DecompressionBombError:
            limits = f"{MAX_PIXELS // 10**6} megapixels ({MAX_JPEG_PIXELS // 10**6} for a JPEG)"
            raise DataError(f"{media}: over {limits}; shrink it") from None
        except (ValueError, SyntaxError, RuntimeError) as error:
            raise DataError(f"{media}: {error}") from error


def _load(file: IO[bytes], shorter_side: int, name: str) -> Image.Image:
    is_jpeg = file.read(3) == b"\xff\xd8\xff"
    file.seek(0)
    image = JpegImageFile(file) if is_jpeg else Image.open(file, formats=_formats())
    if image.width * image.height > (MAX_JPEG_PIXELS if is_jpeg else MAX_PIXELS):
        raise Image.DecompressionBombError
    if is_jpeg:
        file.seek(0)
        return load_jpeg(file.read(), shorter_side, name)
    image.load()
    return image


@cache
def _formats() -> list[str]:
    from pillow_heif import register_heif_opener

    register_heif_opener()
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def prepare(image: Image.Image, framing: Framing, gain: float = 1.0) -> np.ndarray:
    """Channels by height by width: resized, cropped at the centre and normalised."""
    white = 255.0
    if image.mode.startswith(("I", "F")):
        # One scale for all pictures, or a near wall would look like a far one.
        white = framing.white_level or (1.0 if image.mode == "F" else 65535.0)
    return normalise(fit(image, framing), framing, white / gain)


def fit(image: Image.Image, framing: Framing) -> np.ndarray:
    """Resized and cropped: RGB bytes, or grey floats from a picture of more than 8 bits."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0))
    elif image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(backdrop, image.convert("RGBA")).convert("RGB")
    elif image.mode != "RGB":
        image = image.convert("RGB")
    method = Image.Resampling[framing.interpolation.upper()]
    image = image.resize((framing.width, framing.height), method, framing.box(*image.size))
    if profile and image.mode == "RGB" and (to_srgb := _colour_transform(profile)):
        image = to_srgb.apply(image)
    return np.asarray(image)


def normalise(pixels: np.ndarray, framing: Framing, white: float = 255.0) -> np.ndarray:
    """The network input for what `fit` gave."""
    planes = pixels.transpose(2, 0, 1) if pixels.ndim == 3 else np.stack([pixels] * 3)
    mean, std = np.array([framing.mean, framing.std], np.float32)[..., None, None]
    result = planes.astype(np.float32, order="C")
    if pixels.dtype.kind == "f":
        result.clip(0, white, out=result)
    result -= mean * white
    result *= 1 / (std * white)
    return result


@lru_cache(maxsize=16)
def _colour_transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """To sRGB from, say, a phone's Display P3. None for a profile that is not of RGB colours."""
    try:
        return ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            "RGB",
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # its one-pixel cache is not safe between threads
        )
    except ImageCms.PyCMSError:
        return None
