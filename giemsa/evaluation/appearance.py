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
    red, green, blue = (pixels[..., channel].astype(np.float32) / 255 for channel in range(3))
    lit = np.maximum(np.maximum(red, green), blue) > BLACK / 255

    def mean(values: np.ndarray, where: np.ndarray = lit) -> np.ndarray:
        return (values * where).sum(axis=(1, 2)) / np.maximum(where.sum(axis=(1, 2)), 1)

    return pd.DataFrame(
        {
            "background": 1 - lit.mean(axis=(1, 2)),
            "brightness": mean(red + green + blue) / 3,
            "red stain": mean(red - green),
            "blue stain": mean(blue - green),
            "texture": mean(np.abs(np.diff(green, axis=2)), lit[:, :, 1:] & lit[:, :, :-1]),
        }
    )
