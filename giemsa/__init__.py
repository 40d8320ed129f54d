"""Train, test and explain malaria models. `load` opens one to read photographs with."""

import os
from typing import TYPE_CHECKING

from giemsa.paths import SHIPPED

if TYPE_CHECKING:
    import torch

    from giemsa.diagnosis.reader import Reader


def load(checkpoint: "str | os.PathLike[str]" = SHIPPED, device: "str | torch.device" = "cpu") -> "Reader":
    """The model in the checkpoint of a `fields`, `thick_fields`, `adapt` or `cells` run, on the given device.

    By default it is the model for thin smears that comes with giemsa.
    """
    # Late, so that `giemsa --help` need not wait for the libraries.
    from giemsa.diagnosis.reader import open_reader

    return open_reader(checkpoint, device)
