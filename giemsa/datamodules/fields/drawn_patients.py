"""Drawn patients with a known parasitaemia, for the demo."""

from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from giemsa.datamodules.fields.photographs import Photographs
from giemsa.fields.drawing.fields import draw_photograph
from giemsa.fields.objects import RED_CELL
from giemsa.runtime import cache

# Raise it when the drawing changes.
_DRAWING_VERSION = 2
_INFECTED_SHARES = {"D1": 0.0, "D2": 0.02, "D3": 0.08, "D4": 0.0}
_CELL_WIDTH = 48


class DrawnPatients(Photographs):
    """Four drawn patients, of whom two are infected.

    Args:
        fields: Photographs of each.
    """

    def __init__(self, fields: int = 9, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fields = fields

    def locate(self) -> tuple[Path, Path | None]:
        if self.path is not None:
            return super().locate()
        self.synthetic = True

        def draw(folder: Path) -> None:
            draw_patients(folder, _INFECTED_SHARES, self.fields, self.seed, cell_width=_CELL_WIDTH)

        folder = cache.built_once("synthetic", cache.key_of("patients", _DRAWING_VERSION, self.fields, self.seed), draw)
        return folder / "manifest.csv", self.controls_path


def draw_patients(
    folder: Path,
    infected_shares: dict[str, float],
    fields: int,
    seed: int,
    size: tuple[int, int] = (1280, 960),
    cell_width: int = 64,
) -> None:
    """Write a folder for each patient, and manifest.csv with the true result and parasitaemia."""
    rows = []
    for number, (patient, share) in enumerate(infected_shares.items()):
        (folder / patient).mkdir(parents=True)
        names, truths = [f"{patient}/field-{field + 1}.jpg" for field in range(fields)], []
        for field, name in enumerate(names):
            drawn = draw_photograph([seed, number, field], cell_width=cell_width, size=size, infected_share=share)
            Image.fromarray(drawn.photograph).save(folder / name, quality=92)
            truths.append(drawn.truth[drawn.truth["kind"] == RED_CELL])
        percent = round(100 * pd.concat(truths)["infected"].mean(), 2)
        result = "positive" if percent else "negative"
        rows += [{"path": name, "patient": patient, "result": result, "parasitaemia": percent} for name in names]
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False)
