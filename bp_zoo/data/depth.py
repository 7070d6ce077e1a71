"""Deep images, of more than 8 bits or of floats, and the one scale that brings a data set's to 8 bits."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

USUAL_WHITES = {"integer": (255, 1023, 4095, 16383, 65535), "float": (1, 255, 1023, 4095, 16383, 65535)}
OVERSHOOT = 1.05  # resampling and noise carry values a little past white
OUTLIERS = 0.02  # the share of images that may lie outside the scale


class Scale(NamedTuple):
    """The values of black and white, and how bright the data set's dim images are."""

    black: float
    white: float
    dim_peak: float = 0.0


Scales = dict[str, Scale]  # by kind: integer or float


class Unscaled(Exception):
    """A deep image was met before its data set's scale was known."""


def kind_of(values: NDArray[Any]) -> str:
    return "float" if values.dtype.kind == "f" else "integer"


def value_range(values: NDArray[Any]) -> tuple[float, float]:
    """Return an image's lowest and highest value, without its few dead or hot pixels."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return 0.0, 0.0
    skipped = min(3 + finite.size // 10_000, finite.size // 16)
    low, high = np.partition(finite, [skipped, finite.size - 1 - skipped])[[skipped, -1 - skipped]]
    return float(low), float(high)


def _robust_range(lows: NDArray[Any], peaks: NDArray[Any]) -> tuple[float, float, float]:
    """Return the lowest value, the highest, and the lowest peak, each without the outlying images."""
    skipped = min(max(2, math.ceil(OUTLIERS * len(peaks))), len(peaks) // 5)
    lows, peaks = np.sort(lows), np.sort(peaks)
    return float(lows[skipped]), float(peaks[-1 - skipped]), float(peaks[skipped])


def _measured(kind: str, low: float, peak: float, dim_peak: float) -> Scale:
    """Return the usual range that holds the values. Where they would fill little of it, their own range."""
    white = next((white for white in USUAL_WHITES[kind] if peak <= OVERSHOOT * white), math.inf)
    black = 0.0
    if low < (1 - OVERSHOOT) * abs(peak):
        black = -1.0 if white == 1 and low >= -OVERSHOOT else low
        white = white if black == -1 else peak
    elif peak - low < white / 8 and (kind, white) != ("integer", 255):
        black, white = low, peak
    return Scale(black, white if white > black else black + 1, dim_peak)


def choose_scale(
    kind: str, lows: NDArray[Any], peaks: NDArray[Any], given: Sequence[float] | None, known: Scale | None, whole: bool
) -> Scale:
    """Return the scale for images with these lows and peaks: the user's, a model's if it fits, else their own.

    A model's scale does not fit values that overflow it; nor a `whole` data set that is dimmer than its dim images.
    """
    low, peak, dim_peak = _robust_range(lows, peaks)
    if given:
        return Scale(given[0], given[1])
    if known:
        overflows = np.median(peaks) > known.black + OVERSHOOT * (known.white - known.black)
        if not overflows and not (whole and peak < known.dim_peak):
            return known
    return _measured(kind, low, peak, dim_peak)


def eight_bit(values: NDArray[Any], scale: Scale) -> NDArray[np.uint8]:
    """Scale values to 8 bits. Those outside the scale are clipped, and NaN is black."""
    above_black, span = np.nan_to_num(values.astype(np.float64) - scale.black), scale.white - scale.black
    # With 256 equal bins, 8-bit values come back exactly, whether they were shifted up or stretched.
    levels = np.floor(above_black * 256 / (span + 1)) if span > 255 else np.rint(above_black * 255 / span)
    return levels.clip(0, 255).astype(np.uint8)
