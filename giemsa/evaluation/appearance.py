"""Whether images look like those that a model was trained on."""

import numpy as np
import pandas as pd

# Low and high, for each trait.
Ranges = dict[str, list[float]]

# Above this share of unusual images the data as a whole is called unlike the training data.
UNLIKE_SHARE = 0.25
BLACK = 10
_MARGIN = 0.15
_IMAGES_AT_ONCE = 128


def traits(pixels: np.ndarray, rows: np.ndarray) -> pd.DataFrame:
    chunks = (rows[start : start + _IMAGES_AT_ONCE] for start in range(0, len(rows), _IMAGES_AT_ONCE))
    return pd.concat([_traits(pixels[chunk]) for chunk in chunks], ignore_index=True)


def usual_ranges(measured: pd.DataFrame) -> Ranges:
    """The middle 99% of each trait, with a margin, since each new patient's slide is stained a little otherwise."""
    low, high = measured.quantile(0.005), measured.quantile(0.995)
    margin = _MARGIN * (high - low) + 0.005
    return {name: [float(low[name] - margin[name]), float(high[name] + margin[name])] for name in measured}


def unusual_traits(measured: pd.DataFrame, ranges: Ranges) -> list[str]:
    """For each image, the traits that lie outside their usual range."""
    outside = pd.DataFrame({name: ~measured[name].between(*bounds) for name, bounds in ranges.items()})
    return ["; ".join(outside.columns[flags]) for flags in outside.to_numpy()]


def _traits(pixels: np.ndarray) -> pd.DataFrame:
    # In whole bytes and separate planes, which is several times faster than in floats.
    red, green, blue = np.ascontiguousarray(np.moveaxis(pixels, 3, 0))
    lit = np.maximum(np.maximum(red, green), blue) > BLACK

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
        }
    )
