"""From an image file's bytes to RGB pixels."""

import io
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from bp_zoo.errors import ZooError, first_line

MAX_PIXELS = 128_000_000
MAX_ASPECT = 100  # resizing by the short side would turn a thinner strip into a huge image
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .apng .bmp .dib .gif .tif .tiff .webp .avif .jp2 .ppm .pgm .pbm .pnm .tga".split()
    # Pillow needs a plug-in for these. They count as images so that they are named, not silently left out.
    + ".heic .heif .jxl .dng .cr2 .cr3 .nef .arw .dcm".split()
)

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


def decode(content: bytes, name: str, *, as_timm: bool = False, at_least: int | None = None) -> Image.Image:
    """Decode to RGB as a viewer shows it: upright, and on white. `as_timm` only converts, as timm's readers do.

    With `at_least`, a large JPEG may be decoded at a fraction of its size, but no side below that.
    """
    too_large = f"{name} is larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        image: Image.Image = Image.open(io.BytesIO(content))
        if image.width * image.height > MAX_PIXELS:
            raise ZooError(too_large)
        if max(image.size) > MAX_ASPECT * min(image.size):
            raise ZooError(f"{name} is {image.width}x{image.height}, thinner than the limit of {MAX_ASPECT} to 1")
        if at_least:
            image.draft(None, (at_least, at_least))
        image.load()
        if not as_timm:
            ImageOps.exif_transpose(image, in_place=True)
            image = _on_white(_eight_bit(image))
        return image if image.mode == "RGB" else image.convert("RGB")
    except ZooError:
        raise
    except Image.DecompressionBombError as error:
        raise ZooError(too_large) from error
    except UnidentifiedImageError as error:
        raise ZooError(f"cannot read {name}: not an image that Pillow can open; convert it or remove it") from error
    except Exception as error:  # Pillow's decoders raise many types
        raise ZooError(f"cannot read {name}: {first_line(error)}; replace it or remove it") from error


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey images to 8 bits, where `convert` would clip them to white."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values = np.asarray(image, dtype=np.float32)
    ranges = {"F": (1, 255, 65535), "I": (255, 65535, 2**31)}.get(image.mode, (65535,))
    white = next((top for top in ranges if values.max() <= top), None)
    if white is None or values.min() < 0:
        raise ValueError(f"its values run from {values.min():g} to {values.max():g}, which is no usual range")
    return Image.fromarray((values * (255 / white)).round().astype(np.uint8))


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
