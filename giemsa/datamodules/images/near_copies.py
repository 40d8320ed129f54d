"""Finding images that are one picture flipped, turned, resized, re-saved or made brighter.

A signature is a grey thumbnail and the colour of the image's middle. A search that ignores orientation gives each
image a few candidates, and only those are compared closely, so the cost grows with the number of images.
"""

import numpy as np
from PIL import Image
from scipy import fft, ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

SIDE = 20
SIGNATURE_BYTES = SIDE * SIDE + 3
MIDDLE = np.hypot(*(np.indices((SIDE, SIDE)) - (SIDE - 1) / 2)) < 0.3 * SIDE
LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)

# A large image is first averaged in blocks, down to this. That moves its signature by under half a grey level on
# average, which is far within the tolerance.
_LEAST_REDUCED_SIDE = 12 * SIDE
# In grey levels of the thumbnail. JPEG at quality 60 leaves about 1; the most alike of distinct cells differ by 2
# when drawn, by 2.7 when photographed with their background, and by 7 when cut out.
_TOLERANCE = 1.8
_WIDER_TOLERANCES = (5.0, 4.0, 3.0, 2.4)
_MAX_SHARE_OF_DETAIL = 0.22
_MIDDLE_TOLERANCE = 3.0
_COLOUR_TOLERANCE = 4.0
_MIN_CORRELATION = 0.9
_BURNT_LEVEL = 225
# Below this, an image is blank and resembles nothing.
_MIN_DETAIL = 0.5
_FREQUENCIES = 12
_CODE_BITS = 512
_SORTINGS = 48
_WINDOW = 3
_CANDIDATES = 3
_MAX_ROUNDS = 6
_CHUNK = 1024


def signature_of(image: Image.Image, box: tuple[float, float, float, float] | None = None) -> np.ndarray:
    """Of the whole image, or of the part in `box`."""
    box = box or (0, 0, *image.size)
    if (factor := int(min(box[2] - box[0], box[3] - box[1]) // _LEAST_REDUCED_SIDE)) > 1:
        image, box = image.reduce(factor), (box[0] / factor, box[1] / factor, box[2] / factor, box[3] / factor)
    left, top, right, bottom = box
    thumbnail = image.convert("L").resize((SIDE, SIDE), Image.Resampling.LANCZOS, box=box)
    across, down = (right - left) / 4, (bottom - top) / 4
    middle = (left + across, top + down, right - across, bottom - down)
    colour = image.resize((1, 1), Image.Resampling.BILINEAR, box=middle)
    return np.frombuffer(thumbnail.tobytes() + colour.tobytes(), dtype=np.uint8)


def thumbnails_in(signatures: np.ndarray) -> np.ndarray:
    return signatures[:, : SIDE * SIDE].reshape(-1, SIDE, SIDE).astype(np.float32)


def colours_in(signatures: np.ndarray) -> np.ndarray:
    return signatures[:, SIDE * SIDE : SIGNATURE_BYTES].astype(np.float32)


def group_linked(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` rows, the first row that a chain of pairs links it to."""
    links = coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), (count, count))
    groups = connected_components(links, directed=False)[1]
    return np.unique(groups, return_index=True)[1][groups]


def group_near_copies(signatures: np.ndarray) -> np.ndarray:
    """For each image, the row of the first image that it is a copy of; its own if there is none."""
    count = len(signatures)
    described = [_describe(signatures[start : start + _CHUNK]) for start in range(0, count, _CHUNK)]
    features, detail = map(np.concatenate, zip(*described, strict=True))
    rows, groups = np.flatnonzero(detail >= _MIN_DETAIL), np.arange(count)
    pairs, distances, eligible = np.empty((0, 2), dtype=int), np.empty(0), np.empty(0, dtype=bool)
    # Many copies of one picture use up each other's candidates, so the search is repeated with one of each group.
    for _ in range(_MAX_ROUNDS):
        if len(rows) < 2:
            break
        new = rows[_candidate_pairs(features[rows])]
        new = new[~np.isin(new @ (count, 1), pairs @ (count, 1))]
        for start in range(0, len(new), _CHUNK):
            more_distances, more_eligible = _compare(*signatures[new[start : start + _CHUNK].T])
            distances, eligible = np.append(distances, more_distances), np.append(eligible, more_eligible)
        pairs = np.concatenate([pairs, new])
        groups = group_linked(count, pairs[eligible & (distances <= _TOLERANCE)])
        if (groups[rows] == rows).all():
            break
        rows = rows[groups[rows] == rows]
    apart = groups[pairs[:, 0]] != groups[pairs[:, 1]]
    tolerance = _widest_safe_tolerance(distances[apart], eligible[apart])
    return group_linked(count, pairs[eligible & (distances <= tolerance)])


def are_near_copies(signatures: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which of the images are copies of known ones, whose signatures may go on with other bytes."""
    if not (len(signatures) and len(known)):
        return np.zeros(len(signatures), dtype=bool)
    return group_near_copies(np.vstack([known[:, :SIGNATURE_BYTES], signatures]))[len(known) :] < len(known)


def _widest_safe_tolerance(distances: np.ndarray, eligible: np.ndarray) -> float:
    """Allow rougher copies where a gap parts them from look-alikes, whose number rises steeply with distance."""
    for tolerance in _WIDER_TOLERANCES:
        gained = eligible & (distances <= tolerance)
        in_gap = ~gained & (distances <= 1.4 * tolerance)
        if gained.sum() > 10 * in_gap.sum():
            return tolerance
    return _TOLERANCE


def _fine_detail(thumbnails: np.ndarray) -> np.ndarray:
    blur = ndimage.gaussian_filter1d(np.eye(SIDE, dtype=np.float32), 1.5, axis=0)
    return thumbnails - blur @ thumbnails @ blur.T


def _describe(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Features that flips, quarter turns and brightness leave alone, and how much detail each image has."""
    detail = _fine_detail(thumbnails_in(signatures))
    # A flip changes only the signs of cosine coefficients, and a turn also transposes them.
    spectrum = np.abs(fft.dctn(detail, axes=(1, 2), norm="ortho"))
    low, high = np.triu_indices(_FREQUENCIES)
    across, down = spectrum[:, low, high], spectrum[:, high, low]
    features = np.hstack([across + down, np.abs(across - down)[:, low < high]])
    return features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-6), detail.std(axis=(1, 2))


def _candidate_pairs(features: np.ndarray) -> np.ndarray:
    """Sort the images by many random hashes, and pair each with the most alike of those that land beside it."""
    count, random = len(features), np.random.default_rng(0)
    spread = features.std(axis=0)
    standard = (features - features.mean(axis=0)) / (spread + spread.mean() + 1e-6)
    planes = random.standard_normal((features.shape[1], _CODE_BITS), dtype=np.float32)
    codes = np.concatenate(
        [np.packbits(standard[start : start + _CHUNK] @ planes > 0, axis=1) for start in range(0, count, _CHUNK)]
    )
    # A partner is stored as `differing bits * count + its row`, so that sorting puts the best first.
    nobody = (_CODE_BITS + 1) * count
    partners = np.full((count, _SORTINGS), nobody)
    for sorting in range(_SORTINGS):
        hashes = np.ascontiguousarray(codes[:, random.permutation(codes.shape[1])[:8]]).view(">u8")
        order = np.argsort(hashes[:, 0], kind="stable")
        words, best = np.ascontiguousarray(codes[order].view(np.uint64).T), np.full(count, nobody)
        for step in range(1, _WINDOW + 1):
            differing = np.bitwise_count(words[:, step:] ^ words[:, :-step]).sum(axis=0, dtype=int) * count
            best[:-step] = np.minimum(best[:-step], differing + order[step:])
            best[step:] = np.minimum(best[step:], differing + order[:-step])
        partners[order, sorting] = best
    partners.sort(axis=1)
    is_new = np.diff(partners, axis=1, prepend=-1) > 0
    rows, places = np.nonzero(is_new & (is_new.cumsum(axis=1) <= _CANDIDATES))
    return np.unique(np.sort(np.column_stack([rows, partners[rows, places] % count]), axis=1), axis=0)


def _orientations(thumbnails: np.ndarray) -> list[np.ndarray]:
    return [np.rot90(side, turns, (1, 2)) for side in (thumbnails, thumbnails[:, ::-1]) for turns in range(4)]


def _compare(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's distance in its best orientation (infinite if plainly different), and if it may be a copy."""
    thumbnails = thumbnails_in(first), thumbnails_in(second)
    details = _fine_detail(np.array(thumbnails))
    strengths = np.linalg.norm(details, axis=(2, 3))
    correlations = np.array([np.einsum("nij,nij->n", details[0], turned) for turned in _orientations(details[1])])
    correlations /= strengths.prod(axis=0)
    runner_up, best = np.sort(correlations, axis=0)[-2:]
    alike = (best >= _MIN_CORRELATION) & (strengths.max(axis=0) <= 2 * strengths.min(axis=0))
    turned = np.array(_orientations(thumbnails[1][alike]))[correlations.argmax(axis=0)[alike], np.arange(alike.sum())]
    distances = np.full(len(first), np.inf)
    squares = _unexplained_difference(thumbnails[0][alike], turned) ** 2
    # Fields seen through one eyepiece share a strong outline, and differ only inside it.
    middle_agrees = squares[:, MIDDLE].mean(axis=1) <= _MIDDLE_TOLERANCE**2
    distances[alike] = np.where(middle_agrees, np.sqrt(squares.mean(axis=(1, 2))), np.inf)
    # Brightening a pale background burns it out, which no change of tone undoes. But a lopsided pattern that fills
    # the picture, as a field's cells do, cannot match by chance.
    fills = np.median(np.abs(details[0]), axis=(1, 2)) >= 0.3 * details[0].std(axis=(1, 2))
    is_burnt = np.maximum(*(np.quantile(side, 0.9, axis=(1, 2)) for side in thumbnails)) >= _BURNT_LEVEL
    is_certain = alike & is_burnt & fills & (runner_up < best - 0.3)
    # Faint cells differ by few grey levels anyway, so only strong contrast can earn a wider tolerance.
    is_eligible = distances <= np.maximum(_TOLERANCE, _MAX_SHARE_OF_DETAIL * strengths.min(axis=0) / SIDE)
    is_eligible &= _colours_agree(colours_in(first), colours_in(second))
    return np.where(is_certain, 0, distances), is_certain | is_eligible


def _unexplained_difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """What a change of tone and of sharpness does not account for."""
    mean = (first + second) / 2
    tone = (mean - mean.mean(axis=(1, 2), keepdims=True)) / mean.std(axis=(1, 2), keepdims=True)
    curvatures = [ndimage.correlate1d(tone, [1, -2, 1], axis=axis) for axis in (1, 2)]
    terms = np.stack([np.ones_like(tone), tone, tone**2, *curvatures], axis=1).reshape(-1, 5, SIDE * SIDE)
    difference = (first - second).reshape(-1, SIDE * SIDE, 1)
    weights = np.linalg.solve(terms @ terms.mT + 0.01 * np.eye(5, dtype=np.float32), terms @ difference)
    return (difference - terms.mT @ weights).reshape(-1, SIDE, SIDE)


def _colours_agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether the hue is the same, and the saturation differs by no more than the brightness explains."""
    colours = np.array([first, second])
    levels = colours @ LUMA + 1
    tints = colours - (colours @ LUMA)[..., None]
    leeway = (levels.max(axis=0) / levels.min(axis=0)) ** 1.3
    saturations = np.linalg.norm(tints, axis=2)
    scale = np.clip(saturations[1] / (saturations[0] + 1e-6), 1 / leeway, leeway)
    error = np.sqrt(np.square(tints[1] - scale[:, None] * tints[0]).mean(axis=1))
    # A copy that was made grey, or brightened until a channel clips, has lost its colour.
    is_lost = (saturations.min(axis=0) < 0.5) | ((colours.max(axis=(0, 2)) >= _BURNT_LEVEL) & (leeway > 1.05))
    return is_lost | (error <= _COLOUR_TOLERANCE)
