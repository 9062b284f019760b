import zipfile

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from fedweave_core.errors import DataError
from fedweave_core.samples import MediaFile, Unreadable
from models.extractors import pictures
from models.extractors.framing import Framing

PLAIN = Framing(48, 48, mean=(0, 0, 0), std=(1, 1, 1))
ORIENTATION = 0x0112


def read(path, member=None):
    return pictures.read_picture(MediaFile(path, member), PLAIN)


def difference(path, clean, member=None):
    return np.abs(read(path, member) - pictures.prepare(clean, PLAIN)).mean()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("RGBA", "PNG"),
        ("P", "GIF"),
        ("CMYK", "JPEG"),
        ("RGB", "JPEG"),
        ("RGB", "HEIF"),
        ("RGB", "WEBP"),
        ("RGB", "TIFF"),
        ("RGB", "BMP"),
    ],
)
def test_every_format_gives_the_clean_picture_whatever_its_name(tmp_path, photo, mode, kind):
    pillow_heif.register_heif_opener()
    photo.convert(mode).save(tmp_path / "picture.jpg", kind)
    assert difference(tmp_path / "picture.jpg", photo) < 0.02


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "HEIF", "TIFF"])
def test_a_phone_photo_is_turned_upright(tmp_path, photo, kind):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a", kind, exif=exif.tobytes())
    assert difference(tmp_path / "a", photo) < 0.02


def test_a_damaged_exif_block_does_not_lose_the_photo(tmp_path, photo):
    photo.save(tmp_path / "a.png", exif=b"Exif\0\0not a TIFF header")
    assert difference(tmp_path / "a.png", photo) == 0


def test_a_colour_profile_is_applied(tmp_path, photo):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    Image.merge("RGB", photo.split()[::-1]).save(tmp_path / "a.png", icc_profile=swapped)
    assert difference(tmp_path / "a.png", photo) < 0.005
    photo.save(tmp_path / "b.png", icc_profile=b"damaged")
    assert difference(tmp_path / "b.png", photo) == 0


def test_what_is_transparent_is_white(tmp_path):
    Image.new("RGBA", (9, 9), (200, 0, 0, 0)).save(tmp_path / "a.png")
    np.testing.assert_allclose(read(tmp_path / "a.png"), 1, atol=1e-6)


@pytest.mark.parametrize("name", ["a.png", "a.tiff", "a.pgm"])
def test_16_bit_grey_equals_8_bit_grey(tmp_path, photo, name):
    grey = photo.convert("L")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / name)
    assert difference(tmp_path / name, grey) < 0.002


def test_depth_keeps_its_ramp_on_a_fixed_scale(tmp_path):
    millimetres = np.arange(48 * 48, dtype=np.uint16).reshape(48, 48)
    for offset in (0, 3000):
        Image.fromarray(millimetres + offset).save(tmp_path / "depth.png")
        levels = read(tmp_path / "depth.png")[0] * 65535
        np.testing.assert_allclose(levels, millimetres + offset, atol=0.01)


@pytest.mark.parametrize("size", [(1, 1), (1, 5000), (3001, 7), (255, 257)])
def test_any_proportions_fill_the_frame(size):
    frame = pictures.prepare(Image.new("L", size, 51), Framing(24, 32, 0.875, std=(1, 1, 1)))
    assert frame.shape == (3, 24, 32)
    np.testing.assert_allclose(frame[0], 0.2 - 0.485, atol=1e-6)


def test_a_200_megapixel_jpeg_is_read(tmp_path):
    Image.new("L", (16_320, 12_240), 51).save(tmp_path / "a.jpg")
    np.testing.assert_allclose(read(tmp_path / "a.jpg"), 0.2, atol=0.005)


def test_a_picture_inside_an_archive(tmp_path, photo, monkeypatch):
    photo.save(tmp_path / "a.png")
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "a.png", "in/a.png")
    assert difference(tmp_path / "all.zip", photo, "in/a.png") == 0
    monkeypatch.setattr("models.extractors.media.MAX_MEMBER_BYTES", 100)
    with pytest.raises(DataError, match="unpack the archive"):
        read(tmp_path / "all.zip", "in/a.png")


def test_only_the_listed_formats_are_opened(tmp_path, photo):
    photo.save(tmp_path / "a.jpg", "PCX")  # stands in for EPS, for which Pillow starts a program
    with pytest.raises(DataError, match="not a picture in a known format"):
        read(tmp_path / "a.jpg")


def test_bad_files_are_named_and_spare_their_batch(tmp_path, photo, extractor):
    photo.save(tmp_path / "good.jpg")
    whole = (tmp_path / "good.jpg").read_bytes()
    (tmp_path / "cut.jpg").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    Image.new("1", (10_000, 10_000)).save(tmp_path / "huge.png")
    names = ["good.jpg", "cut.jpg", "empty.jpg", "page.jpg", "gone.jpg", "huge.png"]
    good, *bad = extractor("image").extract([MediaFile(tmp_path / name) for name in names])
    assert good.shape == (1280,)
    for name, result in zip(names[1:], bad, strict=True):
        assert isinstance(result, Unreadable)
        assert name in result.reason
    assert "megapixels" in bad[-1].reason
