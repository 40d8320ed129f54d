"""A photograph's scores, kept in the run folder so that no photograph is scored twice."""

import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from giemsa.fields.scorer import COLUMNS, FieldScorer, ScoredField
from giemsa.runtime.memory import within_memory

TOO_LARGE = "it is too large for the memory that this run has"


@dataclass(frozen=True)
class Photograph:
    """A photograph that is decoded, and `prepared` by its film; or else the `problem` that prevented it.

    Its `signature` recognises its copies. Its `key` stands for its content and the model, and names its record.
    """

    prepared: Any = None
    size: tuple[int, int] = (0, 0)
    signature: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))
    key: str = ""
    problem: str = ""

    @classmethod
    def unreadable(cls, error: Exception) -> Self:
        return cls(problem=f"it cannot be read: {error}")


@dataclass(frozen=True)
class FieldRecord:
    """A `Photograph` with scores in place of its pixels. One without a `key` is never saved."""

    scored: ScoredField
    size: tuple[int, int]
    signature: np.ndarray
    key: str


def record_all(scorer: FieldScorer, photographs: Sequence[Photograph | FieldRecord]) -> list[FieldRecord]:
    """Score those that have no record yet."""
    readable = [one.prepared for one in photographs if isinstance(one, Photograph) and not one.problem]
    scored = iter(_scored_within_memory(scorer, readable))
    return [one if isinstance(one, FieldRecord) else _record_of(one, scored) for one in photographs]


def _record_of(photograph: Photograph, each_scored: Iterator[ScoredField]) -> FieldRecord:
    scored = ScoredField(photograph.problem) if photograph.problem else next(each_scored)
    # Another run may have more memory, so this is not kept.
    known = Photograph() if scored.problem == TOO_LARGE else photograph
    return FieldRecord(scored, known.size, known.signature, known.key)


def _scored_within_memory(scorer: FieldScorer, fields: Sequence[Any]) -> list[ScoredField]:
    """A photograph that does not fit must not cost the others their scores."""
    if (scored := within_memory(lambda: scorer.score(fields))) is not None:
        return scored
    if len(fields) == 1:
        return [ScoredField(TOO_LARGE)]
    return [_scored_within_memory(scorer, [one])[0] for one in fields]


class FieldRecords:
    """A file for each photograph. Any rank may write any of them."""

    def __init__(self, run_dir: Path | str) -> None:
        self.folder = Path(run_dir, "records")

    def load(self, key: str) -> FieldRecord | None:
        """None if there is none, or if it is damaged or has another layout."""
        try:
            with (self.folder / f"{key}.npz").open("rb") as file, np.load(file) as stored:
                packed = stored["record"]
            objects = pd.DataFrame({name: packed[name] for name in COLUMNS})
            scored = ScoredField(
                str(packed["problem"]), objects, packed["look"], float(packed["unlike"]), packed["clarity"]
            )
            return FieldRecord(scored, tuple(packed["size"].tolist()), packed["signature"], key)
        except (OSError, ValueError, EOFError, KeyError, TypeError, zipfile.BadZipFile, zlib.error):
            return None

    def save(self, record: FieldRecord) -> None:
        """In place: a kill leaves a file that fails its checksums, and two ranks would write the same bytes."""
        if not record.key:
            return
        scored = record.scored
        arrays = {name: scored.objects[name].to_numpy(dtype=type(empty)) for name, empty in COLUMNS.items()}
        described = {name: getattr(scored, name) for name in ("problem", "look", "unlike", "clarity")} | {
            "size": record.size
        }
        arrays |= {name: np.asarray(value) for name, value in described.items()} | {"signature": record.signature}
        # One structured array, since each member of a zip has a header that is slow to write and to parse.
        packed = np.empty((), [(name, array.dtype, array.shape) for name, array in arrays.items()])
        for name, array in arrays.items():
            packed[name] = array
        self.folder.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(self.folder / f"{record.key}.npz", allow_pickle=False, record=packed)

    def keep_only(self, keys: Collection[str]) -> None:
        """So that nothing stays of a patient who was removed."""
        for path in self.folder.glob("[0-9a-fp]" * 32 + ".npz"):
            if path.stem not in keys:
                path.unlink()
