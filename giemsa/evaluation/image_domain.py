"""The images that a model knows: what they show, and how each laboratory's look. It holds summaries only."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from giemsa.evaluation import appearance
from giemsa.evaluation.image_content import CELLS, Content, judge_content, usual_contents

_SAMPLED_IMAGES = 2000
_PIXELS_AT_ONCE = 2**21
# Format 1 does not say what the images showed. A model of this size or more took whole fields.
_FIELD_IMAGE_SIZE = 384

# The share of black pixels: a round cell fills under 80% of its square.
_CUT_OUT_SURROUND = 0.12


@dataclass
class ImageDomain:
    contents: list[str] = field(default_factory=list)
    laboratories: list[appearance.Ranges] = field(default_factory=list)

    @classmethod
    def from_format_1(cls, ranges: appearance.Ranges, background: np.ndarray | None, image_size: int) -> Self:
        """`background` holds some training images, unless the checkpoint was shared."""
        if not ranges:
            return cls()
        if image_size >= _FIELD_IMAGE_SIZE:
            contents = np.array([Content.OTHER])
        elif background is not None:
            contents = judge_content(background, np.full((len(background), 2), image_size))
        else:
            contents = _guess_contents(ranges, image_size)
        return cls(usual_contents(contents), [ranges])

    @property
    def takes_cells(self) -> bool:
        return Content.CELL in self.contents

    @property
    def knows_only_cut_outs(self) -> bool:
        """Whether the images of every laboratory that it knows had a black surround."""
        return all(sum(ranges["background"]) / 2 > _CUT_OUT_SURROUND for ranges in self.laboratories)

    def add_contents(self, measured: pd.DataFrame, labels: np.ndarray) -> None:
        """Class by class, since a small class, such as artefacts, may show something else than the others."""
        by_class = (usual_contents(contents.to_numpy()) for _, contents in measured["content"].groupby(labels))
        self.contents = sorted(set(self.contents).union(*by_class))

    def add_laboratory(self, measured: pd.DataFrame) -> None:
        known = measured[measured["content"].isin(self.contents)]
        if len(known) and (ranges := appearance.usual_ranges(known.drop(columns="content"))) not in self.laboratories:
            self.laboratories.append(ranges)

    def screen(self, measured: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """For each image: what it shows, if the model may not call that; and otherwise its unusual traits."""
        if not self.laboratories:
            return np.full(len(measured), ""), np.full(len(measured), "")
        foreign = ~measured["content"].isin(self.contents)
        shown = measured["content"].replace(dict.fromkeys(CELLS, Content.CELL.value))
        unusual = appearance.unusual_traits(measured, self.laboratories)
        return np.where(foreign, shown, ""), np.where(foreign, "", unusual)


def sample_rows(rows: np.ndarray, seed: int) -> np.ndarray:
    """Enough of them to describe a data set."""
    return np.random.default_rng(seed).permutation(rows)[:_SAMPLED_IMAGES]


def measure_images(pixels: np.ndarray, sizes: np.ndarray, rows: np.ndarray) -> pd.DataFrame:
    """The `content` and the traits of each of these rows."""
    step = max(1, _PIXELS_AT_ONCE // max(pixels.shape[1], 96) ** 2)
    tables = []
    for chunk in np.split(rows, range(step, len(rows), step)):
        images = pixels[chunk]
        tables.append(appearance.measure_traits(images).assign(content=judge_content(images, sizes[chunk])))
    return pd.concat(tables, ignore_index=True)


def _guess_contents(ranges: appearance.Ranges, image_size: int) -> np.ndarray:
    """From how much the brightness rises and falls along a line of pixels. In doubt, the model takes both."""
    variation, cut_out = np.mean(ranges["texture"]) * image_size, ranges["background"][0] > 0.03
    likely = {Content.CELL: variation < 3.5, Content.OTHER: variation >= (2.8 if cut_out else 2)}
    return np.array([content for content, is_likely in likely.items() if is_likely])
