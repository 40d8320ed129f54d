"""What the finder and its data modules tell each other."""

from dataclasses import dataclass

from torch import Tensor

from giemsa.batches import Batch
from giemsa.inputs import Inputs


@dataclass(frozen=True)
class FinderInputs(Inputs):
    """The finder takes pictures in which its first kind of object is `working_width` pixels wide."""

    kinds: tuple[str, ...]
    working_width: float


class FinderBatch(Batch):
    """`pixels` and `lit` are as `giemsa.fields.density` takes them, and `objects` as `finder_loss` does."""

    pixels: Tensor
    lit: Tensor
    objects: Tensor
