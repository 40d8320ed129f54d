"""What was read in one photograph, kept so that no photograph is read twice."""

import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.fields.objects import BOX

_NUMBERS = [*BOX, "probability"]
_TEXTS = ["kind", "prediction"]


def _nothing() -> np.ndarray:
    return np.empty(0, dtype=np.uint8)


def _no_objects() -> pd.DataFrame:
    return pd.DataFrame({name: np.empty(0) for name in _NUMBERS} | {name: np.empty(0, dtype=str) for name in _TEXTS})


@dataclass
class FieldRecord:
    """`problem` says why the field is set aside. A white cell has no `probability` and no `prediction`."""

    problem: str = ""
    objects: pd.DataFrame = field(default_factory=_no_objects)
    # It recognises a copy of the photograph; an unreadable one has none.
    signature: np.ndarray = field(default_factory=_nothing)
    # The median colour of its red cells.
    colour: np.ndarray = field(default_factory=_nothing)
    # The share of its red cells that look unlike those that the classifier was trained on.
    unlike: np.ndarray = field(default_factory=lambda: np.array(np.nan))
    # The bytes of a JPEG with the cells marked.
    overlay: np.ndarray = field(default_factory=_nothing)
    # The most suspect cells: their rows in `objects`, what the classifier saw, and the JPEGs for a person, end to end.
    suspects: np.ndarray = field(default_factory=_nothing)
    crops: np.ndarray = field(default_factory=_nothing)
    close_ups: np.ndarray = field(default_factory=_nothing)
    close_up_sizes: np.ndarray = field(default_factory=_nothing)

    def close_up(self, position: int) -> bytes:
        return np.split(self.close_ups, np.cumsum(self.close_up_sizes))[position].tobytes()


class FieldRecords:
    """A file for each photograph, named by a key of its content and of the models. Any rank may write any of them."""

    def __init__(self, run_dir: Path | str) -> None:
        self.folder = Path(run_dir, "records")

    def load(self, key: str) -> FieldRecord | None:
        """None if there is none, or if it is damaged or has another layout."""
        try:
            with (self.folder / f"{key}.npz").open("rb") as file, np.load(file) as stored:
                packed = stored["record"]
            arrays = {name: packed[name].copy() for name in packed.dtype.names or ()}
            objects = pd.DataFrame({name: arrays.pop(name) for name in (*_NUMBERS, *_TEXTS)})
            return FieldRecord(str(arrays.pop("problem")), objects, **arrays)
        except (OSError, ValueError, EOFError, KeyError, TypeError, zipfile.BadZipFile, zlib.error):
            return None

    def save(self, key: str, record: FieldRecord) -> None:
        """In place: a kill leaves a file that fails its checksums, and two ranks would write the same bytes."""
        arrays = {name: np.asarray(value) for name, value in vars(record).items() if name != "objects"}
        arrays |= {name: record.objects[name].to_numpy(dtype=float) for name in _NUMBERS}
        arrays |= {name: record.objects[name].to_numpy(dtype=str) for name in _TEXTS}
        # One structured array, since each member of a zip has a header that is slow to write and to parse.
        packed = np.empty((), [(name, array.dtype, array.shape) for name, array in arrays.items()])
        for name, array in arrays.items():
            packed[name] = array
        self.folder.mkdir(parents=True, exist_ok=True)
        np.savez(self.folder / f"{key}.npz", allow_pickle=False, record=packed)
