import struct
import zlib

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from bp_zoo import ZooError
from bp_zoo.data.fingerprints import checked
from bp_zoo.data.images import Decoding, decode
from bp_zoo.data.preprocess import Preprocessing
from bp_zoo.data.sources import open_source
from tests.support import encoded, picture, write

GREY = np.arange(0, 240, 10, np.uint8).reshape(4, 6)
CLEAN = Image.fromarray(GREY).convert("RGB")
FORMS = {
    "grey": encoded(Image.fromarray(GREY)),
    "palette": encoded(Image.fromarray(GREY).convert("P"), "GIF"),
    "alpha": encoded(CLEAN.convert("RGBA")),
    "grey and alpha": encoded(CLEAN.convert("LA")),
    "cmyk": encoded(CLEAN.convert("CMYK"), "TIFF"),
    "16-bit png": encoded(Image.fromarray(GREY.astype(np.uint16) * 257)),
    "16-bit big-endian tiff": encoded(Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")), "TIFF"),
    "16-bit pgm": encoded(Image.fromarray(GREY.astype(np.uint16) * 257), "PPM"),
    "32-bit tiff": encoded(Image.fromarray(GREY.astype(np.int32) * 257), "TIFF"),
    "float tiff": encoded(Image.fromarray(GREY.astype(np.float32) / 255), "TIFF"),
    "webp": encoded(CLEAN, "WEBP", lossless=True),
}


def sideways(kind="PNG"):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(CLEAN.transpose(Image.Transpose.ROTATE_90), kind, exif=exif)


@pytest.mark.parametrize("form", FORMS)
def test_every_ordinary_form_gives_the_clean_pixels(tmp_path, form):
    write(tmp_path / "cat" / "x.JPEG", FORMS[form])
    assert np.array_equal(checked([open_source(tmp_path).read("all")])[0].image(0), CLEAN)


def test_transparency_is_white_whatever_hides_beneath():
    assert decode(encoded(Image.new("RGBA", (2, 2), (9, 9, 9, 0))), "x", Decoding()).getpixel((0, 0)) == (255, 255, 255)


def test_photos_are_turned_upright_and_imagenet_is_not(tmp_path):
    write(tmp_path / "photos" / "cat" / "x.png", sideways())
    write(tmp_path / "net" / "n01440764" / "x.png", sideways())
    assert np.array_equal(open_source(tmp_path / "photos").read("all").image(0), CLEAN)
    assert open_source(tmp_path / "net").read("all").image(0).size == (4, 6)


@pytest.mark.parametrize("content", [b"", b"<html>", encoded(picture(0, 0, (64, 64)), "JPEG")[:900]])
def test_unreadable_image_is_named(content):
    with pytest.raises(ZooError, match=r"cannot read cat/7\.jpg"):
        decode(content, "cat/7.jpg", Decoding())


@pytest.mark.parametrize(
    "size, limit", [((12_000,) * 2, "128 mega"), ((90_000,) * 2, "128 mega"), ((1, 900), "100 to")]
)
def test_oversized_image_is_refused_from_its_header(size, limit):
    png = encoded(CLEAN)
    header = b"IHDR" + struct.pack(">II", *size) + png[24:29]
    with pytest.raises(ZooError, match=f"big.png .* limit of {limit}"):
        decode(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], "big.png", Decoding())


@pytest.mark.parametrize("name", ["resnet10t.c3_in1k", "resnet18_eca.graft_tv_in1k", "cifar_resnet20"])
def test_our_tensor_equals_timms(name):
    model = timm.create_model(name)
    ours, theirs = Preprocessing.of(model), timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    @given(st.tuples(st.integers(20, 400), st.integers(20, 400)) | st.just((32, 32)))
    def check(size):
        image = picture(0, 0, size)
        assert torch.equal(ours.normalise(torch.tensor(ours.transform(image))[None])[0], theirs(image))

    check()
