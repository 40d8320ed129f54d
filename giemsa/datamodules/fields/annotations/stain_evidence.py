"""Whether boxes lie on stained objects or on chance places."""

import numpy as np
from PIL import Image
from scipy.special import ndtri
from skimage.transform import integral_image

LONGEST_SIDE = 1024
_MOST_BOXES = 100
_CHANCE_PLACES = 2000
# A point marks a parasite or a whole cell. These are the shares of the picture's longer side that it may stand for.
POINT_SIZES = (0.015, 0.03, 0.05, 0.07, 0.1, 0.15, 0.22)
# The shares of a box that its object may fill, since a parasite's box is often loose.
_FILLS = np.array([0.7, 0.3])[:, None, None]


class Stain:
    """A picture's stain. `size` is the picture's own, if it was decoded smaller."""

    def __init__(self, picture: Image.Image, size: tuple[int, int] | None = None) -> None:
        # Giemsa's stain absorbs green most.
        green = picture.getchannel("G").reduce(-(-max(picture.size) // LONGEST_SIDE))
        self._zoom, self._limits = green.width / (size or picture.size)[0], np.array(green.size)
        self._sums = np.pad(integral_image(np.asarray(green, float)), ((1, 0), (1, 0)))

    def scores(self, corners: np.ndarray, point_size: float) -> np.ndarray:
        """How far each box stands out from its surround, among boxes of such sizes that are placed by chance.

        Boxes that are placed by chance score as a standard normal distribution does. Of many, only some are scored.
        """
        corners = self._zoom * corners[:: -(-len(corners) // _MOST_BOXES)]
        centres, sizes = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
        sizes = np.where(sizes > 0, sizes, point_size * self._limits.max())
        places = np.random.default_rng(0).random((_CHANCE_PLACES, 2)) * self._limits
        by_chance, own = self._contrasts(places, np.resize(sizes, places.shape)), self._contrasts(centres, sizes)
        spread = np.maximum(by_chance.std(axis=1, keepdims=True), 1)
        by_chance, own = np.sort((by_chance / spread).max(axis=0)), (own / spread).max(axis=0)
        ranks = np.mean([np.searchsorted(by_chance, own, side) for side in ("left", "right")], axis=0)
        return ndtri((ranks + 0.5) / (_CHANCE_PLACES + 1))

    def _contrasts(self, centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        inner = np.maximum(_FILLS * sizes, 2)
        return self._mean_within(centres, 2.2 * inner) - self._mean_within(centres, inner)

    def _mean_within(self, centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        low = np.clip(np.round(centres - sizes / 2), 0, self._limits - 1).astype(int)
        high = np.clip(np.round(centres + sizes / 2), low + 1, self._limits).astype(int)
        (left, top), (right, bottom), sums = np.moveaxis(low, -1, 0), np.moveaxis(high, -1, 0), self._sums
        within = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return within / (high - low).prod(axis=-1)
