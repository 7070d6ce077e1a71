"""From an image file's bytes to RGB pixels."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from bp_zoo.data.depth import Scales, Unscaled, eight_bit, kind_of
from bp_zoo.data.format1 import format1_eight_bit
from bp_zoo.utils.errors import ZooError, first_line

MAX_PIXELS = 128_000_000
MAX_ASPECT = 100  # resizing by the short side would turn a thinner strip into a huge image
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .apng .bmp .dib .gif .tif .tiff .webp .avif .jp2 .ppm .pgm .pbm .pnm .tga".split()
    # Pillow needs a plug-in for these. They count as images so that they are named, not silently left out.
    + ".heic .heif .jxl .dng .cr2 .cr3 .nef .arw .dcm".split()
)
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG_DEPTH = 24  # the byte that gives a PNG's bits for each sample

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")  # MAX_PIXELS is the limit


class Blob(NamedTuple):
    """Where an image's bytes are: a whole file, or a stretch of an archive."""

    file: str
    offset: int = 0
    size: int = -1
    member: str = ""

    @property
    def name(self) -> str:
        return self.member or self.file

    def read(self) -> bytes:
        try:
            with Path(self.file).open("rb") as file:
                file.seek(self.offset)
                return file.read(self.size)
        except OSError as error:
            raise ZooError(f"cannot read {self.name}: {error.strerror}") from error


@dataclass(frozen=True)
class Decoding:
    """How a data set's files become pixels."""

    as_timm: bool = False  # no turning by EXIF and no white background, as in timm's readers
    scales: Scales = field(default_factory=dict)
    format1: bool = False


class DeepImage(NamedTuple):
    """Values of more than 8 bits, as (height, width, channels), with EXIF's orientation."""

    values: NDArray[Any]
    orientation: int = 1

    @property
    def colour(self) -> NDArray[Any]:
        """Without any alpha channel."""
        return self.values[..., : 3 if self.values.shape[2] > 2 else 1]


def decode(content: bytes, name: str, decoding: Decoding, at_least: int | None = None) -> Image.Image:
    """Decode to RGB as a viewer shows it: upright, and on white.

    With `at_least`, a large JPEG may be decoded at a fraction of its size, but no side below that.
    """
    return to_rgb(load(content, name, decoding, at_least), name, decoding)


def load(content: bytes, name: str, decoding: Decoding, at_least: int | None = None) -> Image.Image | DeepImage:
    """Return the image at the depth of its file."""
    with _explained(name):
        try:
            image = Image.open(io.BytesIO(content))
        except UnidentifiedImageError:
            if not content.startswith(TIFF_STARTS):
                raise
            return _deep_tiff(content, name)
        _check_size(*image.size, name)
        if at_least:
            image.draft(None, (at_least, at_least))
        # Pillow keeps only the high byte of 16-bit colour.
        if image.mode in ("RGB", "RGBA") and not decoding.format1:
            if image.format == "PNG" and content[PNG_DEPTH] == 16:
                from imagecodecs import png_decode

                return DeepImage(png_decode(content), _orientation(image))
            if image.format == "TIFF" and np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)) > 8:
                return _deep_tiff(content, name)
        image.load()
        if image.mode != "F" and not image.mode.startswith("I"):
            return image
        if decoding.format1:
            return image if decoding.as_timm else format1_eight_bit(ImageOps.exif_transpose(image))
        return DeepImage(np.atleast_3d(np.asarray(image)), _orientation(image))


def to_rgb(image: Image.Image | DeepImage, name: str, decoding: Decoding) -> Image.Image:
    if isinstance(image, DeepImage):
        image = _scaled(image, decoding.scales)
    with _explained(name):
        if not decoding.as_timm:
            ImageOps.exif_transpose(image, in_place=True)
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB")


def _scaled(deep: DeepImage, scales: Scales) -> Image.Image:
    if not (scale := scales.get(kind_of(deep.values))):
        raise Unscaled
    pixels = eight_bit(deep.colour, scale)
    if deep.values.shape[2] in (2, 4):
        opaque = 1 if kind_of(deep.values) == "float" else np.iinfo(deep.values.dtype).max
        pixels = np.dstack([pixels, (deep.values[..., -1] / opaque * 255).round().astype(np.uint8)])
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.getexif()[ExifTags.Base.Orientation] = deep.orientation
    return image


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _deep_tiff(content: bytes, name: str) -> DeepImage:
    from tifffile import TiffFile

    with TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        _check_size(page.imagewidth, page.imagelength, name)
        if page.samplesperpixel > 4 or page.imagedepth > 1:
            raise ValueError("it has more channels than grey or colour")
        values = np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
        return DeepImage(np.atleast_3d(values), int(page.tags.valueof("Orientation", 1)))


def _check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise ZooError(f"{name} is {width}x{height}, thinner than the limit of {MAX_ASPECT} to 1")


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except Image.DecompressionBombError as error:
        raise ZooError(f"{name} is larger than the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        raise ZooError(f"cannot read {name}: not an image that Pillow can open; convert it or remove it") from error
    except Exception as error:  # the decoders raise many types
        raise ZooError(f"cannot read {name}: {first_line(error)}; replace it or remove it") from error
