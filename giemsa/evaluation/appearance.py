"""Whether images are stained and lit like those that a model knows."""

import numpy as np
import pandas as pd

# Low and high, for each trait.
Ranges = dict[str, list[float]]

BLACK = 10
_MARGIN = 0.1
# The mean gap between a pixel's channels. A grey picture that was saved as a JPEG stays under it.
_LEAST_COLOUR = 2 / 255


def usual_ranges(measured: pd.DataFrame) -> Ranges:
    """The middle 99% of each trait, with a margin, since each new patient's slide is stained a little otherwise."""
    low, high = measured.quantile(0.005), measured.quantile(0.995)
    # A few images span less than their laboratory does.
    margin = (_MARGIN + 2 / np.sqrt(len(measured))) * (high - low) + 0.005
    return {name: [float(low[name] - margin[name]), float(high[name] + margin[name])] for name in measured}


def _with_colour(ranges: Ranges) -> Ranges:
    """Format 1 has no range of colour. The ranges of the stains hold grey whenever a laboratory's slides vary much."""
    is_coloured = any(abs(np.mean(ranges[name])) > _LEAST_COLOUR for name in ("red stain", "blue stain"))
    return {**ranges, "colour": [0.5, 1.5] if is_coloured else [-0.5, 0.5]}


def unusual_traits(measured: pd.DataFrame, laboratories: list[Ranges]) -> list[str]:
    """For each image, the traits that lie outside the ranges of the laboratory that it resembles most."""
    laboratories = [ranges if "colour" in ranges else _with_colour(ranges) for ranges in laboratories]
    names = np.array(list(laboratories[0]))
    outside = np.array([[~measured[name].between(*ranges[name]) for name in names] for ranges in laboratories])
    nearest = outside.sum(axis=1).argmin(axis=0)
    return ["; ".join(names[flags]) for flags in outside[nearest, :, np.arange(len(measured))]]


def measure_traits(pixels: np.ndarray) -> pd.DataFrame:
    # In whole bytes and separate planes, which is several times faster than in floats.
    red, green, blue = np.ascontiguousarray(np.moveaxis(pixels, 3, 0))
    brightest = np.maximum(np.maximum(red, green), blue)
    lit = brightest > BLACK

    def mean(values: np.ndarray, where: np.ndarray = lit) -> np.ndarray:
        return total(values * where) / np.maximum(total(where), 1) / 255

    def total(values: np.ndarray) -> np.ndarray:
        return values.sum(axis=(1, 2), dtype=np.uint32)

    left, right = green[:, :, :-1], green[:, :, 1:]
    redness, greenness, blueness = mean(red), mean(green), mean(blue)
    return pd.DataFrame(
        {
            "background": 1 - total(lit) / lit[0].size,
            "brightness": (redness + greenness + blueness) / 3,
            "red stain": redness - greenness,
            "blue stain": blueness - greenness,
            "texture": mean(np.maximum(left, right) - np.minimum(left, right), lit[:, :, 1:] & lit[:, :, :-1]),
            "colour": (mean(brightest - np.minimum(np.minimum(red, green), blue)) > _LEAST_COLOUR).astype(float),
        }
    )
