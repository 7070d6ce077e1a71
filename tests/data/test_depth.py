"""Deep images score as their 8-bit versions do."""

import io
import shutil

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import bp_zoo
from bp_zoo.data.fingerprints import checked
from bp_zoo.data.sources import open_source
from tests.support import encoded, picture, write


def grey(label, number):
    """The second class is dim: scaled by themselves, its images would look like the first's."""
    return np.random.default_rng([label, number]).integers(0, (256, 60)[label], (12, 12), np.uint8)


def tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **{"photometric": "rgb" if values.ndim == 3 else "minisblack"} | options)
    return buffer.getvalue()


def stretched(bits):
    return lambda x: np.rint(x * ((2**bits - 1) / 255)).astype(np.uint16)


FORMS = {
    "8 bits in 16": lambda x: imagecodecs.png_encode(x.astype(np.uint16)),
    "10 bits": lambda x: imagecodecs.png_encode(stretched(10)(x)),
    "12 bits, shifted": lambda x: tiff(x.astype(np.uint16) << 4, compression="lzw"),
    "14 bits": lambda x: tiff(stretched(14)(x)),
    "16 bits": lambda x: imagecodecs.png_encode(stretched(16)(x)),
    "12 bits in 32": lambda x: tiff(stretched(12)(x).astype(np.int32)),
    "floats to 1": lambda x: tiff((x / 255).astype(np.float32)),
    "floats to 255": lambda x: tiff(x.astype(np.float32)),
    "floats around 0": lambda x: tiff((x / 127.5 - 1).astype(np.float32)),
    "doubles": lambda x: tiff(x / 255),
}


def data_set(root, form=lambda x: encoded(Image.fromarray(x)), classes="ab", source=grey, first=0):
    for label, name in enumerate(classes):
        for number in range(first, first + 10):
            write(root / name / f"{number:02}.tif", form(source(label, number)))
    return root


def pixels(root):
    [images] = checked([open_source(root).read("all")])
    return np.stack([images.image(i) for i in range(len(images))])


@pytest.mark.parametrize("classes", ["ab", ["n01440764", "n01443537"]])
@pytest.mark.parametrize("form", FORMS)
def test_grey_images_give_the_pixels_of_their_8_bit_versions(tmp_path, form, classes):
    assert np.array_equal(pixels(data_set(tmp_path / "deep", FORMS[form], classes)), pixels(data_set(tmp_path / "8")))


@pytest.mark.parametrize(
    "form",
    [
        FORMS["10 bits"],
        FORMS["12 bits, shifted"],
        FORMS["floats to 1"],
        lambda x: tiff(np.moveaxis(stretched(12)(x), 2, 0), photometric="rgb", planarconfig="separate"),
        lambda x: imagecodecs.png_encode(np.dstack([stretched(12)(x), np.full((12, 12), 65535, np.uint16)])),
    ],
)
def test_colour_images_do_too(tmp_path, form):
    def colour(label, number):
        return np.asarray(picture(label, number))

    deep, plain = data_set(tmp_path / "deep", form, source=colour), data_set(tmp_path / "8", source=colour)
    assert np.array_equal(pixels(deep), pixels(plain))


@pytest.mark.parametrize("form, hot", [("floats to 1", 1.02), ("floats to 1", 9e9), ("12 bits, shifted", 65535)])
def test_outliers_do_not_move_the_scale(tmp_path, form, hot):
    root = data_set(tmp_path / "deep", FORMS[form])
    for file in root.glob("*/*"):
        values = tifffile.imread(file)
        values[0, 0] = hot
        if values.dtype.kind == "f":
            values[0, 1] = np.nan
        write(file, tiff(values))
    write(root / "b" / "overexposed.tif", tiff(np.full_like(values, hot)))
    assert np.array_equal(pixels(root)[:20, 1:], pixels(data_set(tmp_path / "8"))[:, 1:])


@pytest.mark.parametrize("form", [lambda x: tiff(x.astype(np.int16) * 8 - 1000), lambda x: tiff(x / np.float32(9e4))])
def test_other_ranges_are_stretched(tmp_path, form):
    difference = pixels(data_set(tmp_path / "deep", form)).astype(int) - pixels(data_set(tmp_path / "8"))
    assert np.abs(difference).max() <= 8


def test_training_scoring_and_predicting_equal_those_of_8_bits(tmp_path, recipe):
    plain, deep = data_set(tmp_path / "8"), data_set(tmp_path / "12", FORMS["12 bits, shifted"])
    runs = [bp_zoo.train("cifar_resnet20", data, f"{data}-run", recipe=recipe, epochs=8) for data in (plain, deep)]
    assert runs[0]["sha256"] == runs[1]["sha256"]

    new = data_set(tmp_path / "new", first=20)
    [expected] = bp_zoo.evaluate(f"{plain}-run", new)
    assert expected["top1"] > 90
    for form in ("12 bits, shifted", "16 bits", "8 bits in 16", "floats to 1"):
        for score in bp_zoo.evaluate([f"{plain}-run", f"{deep}-run"], data_set(tmp_path / form, FORMS[form], first=20)):
            assert (score["hits"], score["data_digest"]) == (expected["hits"], expected["data_digest"]), form

    # Dim images alone look like 10 bits: only the stored scale reads them rightly.
    dim = bp_zoo.predict(f"{deep}-run", tmp_path / "12 bits, shifted" / "b" / "20.tif")
    assert dim[0]["predictions"] == bp_zoo.predict(f"{plain}-run", new / "b" / "20.tif")[0]["predictions"]
    shutil.rmtree(new / "a")
    shutil.rmtree(tmp_path / "12 bits, shifted" / "a")
    scores = bp_zoo.evaluate(f"{deep}-run", tmp_path / "12 bits, shifted") + bp_zoo.evaluate(f"{plain}-run", new)
    scores += bp_zoo.evaluate(f"{plain}-run", tmp_path / "12 bits, shifted", pixel_range=(0, 4095))
    assert len({score["data_digest"] for score in scores}) == 1
