"""From a camera's 10 to 16 bits, or floating point, to 8 bits."""

import numpy as np

from giemsa.datamodules.images.formats import UnreadableImage

_USUAL_BITS = (8, 10, 12, 14, 16)
# The share of pixels that may be brighter than white, besides those that stand alone.
_HOT_SHARE = 0.001


def to_8_bits(values: np.ndarray, declared_bits: int | None = None) -> np.ndarray:
    """Scale height x width x channels, so that the camera's white becomes 255.

    Cameras put fewer bits into 16-bit files and seldom say so. A smear is lit from behind and never dark, so its
    depth is the least that holds its values. Hot pixels do not count, and become white.
    """
    if values.dtype == np.uint8:
        return values
    if values.dtype == bool:
        return values.astype(np.uint8) * 255
    if not np.isfinite(values).all():
        raise UnreadableImage("some of its values are not numbers")
    peak = _peak(values)
    if peak > 2**16 or values.min() < -0.05 * peak:
        raise UnreadableImage("its values lie outside 0 to 65535")
    if values.dtype.kind == "f" and peak < 2:
        return _scaled(values, 1)
    bits = next(bits for bits in _USUAL_BITS if peak <= 2**bits)
    if declared_bits and declared_bits < 16 and peak <= 2**declared_bits:
        bits = declared_bits
    elif values.dtype == np.uint16 and not (values % 257).any():  # Widened from 8 bits, however dark it is.
        bits = 16
    if values.dtype.kind == "u" and bits > 8:
        step = 2 ** (bits - 8)
        was_shifted = not (values[values <= peak] % step).any()
        # 16-bit colour keeps its high byte, as checkpoints' digests expect.
        if was_shifted or (bits == 16 and values.shape[2] == 3):
            return np.minimum(values // step, 255).astype(np.uint8)
    return _scaled(values, 2**bits - 1)


def _peak(values: np.ndarray) -> float:
    brightest = values.max(axis=2)
    if min(brightest.shape) > 3:
        # The darkest of each 2 x 2 block is free of hot pixels, and of hot rows and columns.
        brightest = np.minimum(brightest[1:], brightest[:-1])
        brightest = np.minimum(brightest[:, 1:], brightest[:, :-1])
    return float(np.quantile(brightest, 1 - _HOT_SHARE, method="lower"))


def _scaled(values: np.ndarray, white: int) -> np.ndarray:
    return np.rint(values * np.float32(255 / white)).clip(0, 255).astype(np.uint8)
