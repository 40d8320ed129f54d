"""Choosing among several annotations of one picture."""

from collections import Counter
from itertools import combinations
from pathlib import PurePosixPath

from giemsa.datamodules.fields.annotations.box_sheets import TABLE
from giemsa.datamodules.fields.annotations.entries import Entry
from giemsa.datamodules.fields.annotations.text_formats import YOLO
from giemsa.errors import UserError, format_list

# These do not declare the picture's size, so less can be checked.
_LAST_CHOICES = {TABLE: 1, YOLO: 2}


def version_of(entry: Entry) -> tuple[str, str]:
    file = PurePosixPath(entry.file)
    return str(file.with_name(f"*{file.suffix}") if entry.is_sidecar else file), entry.annotator


def without_superseded(entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    """Those that count; and a model's own, if people's lie beside them."""
    corrected = {version_of(entry) for entry in entries if not entry.is_predicted}
    if not corrected:
        return entries, []
    return (
        [entry for entry in entries if version_of(entry) in corrected],
        [entry for entry in entries if version_of(entry) not in corrected],
    )


def choose_versions(found: dict[str, list[Entry]], are_corrections: bool) -> list[str]:
    """Put the one to use first, and return a note. Corrections in two formats are two rounds, and no conversion."""
    n_boxes: Counter[tuple[str, str]] = Counter()
    for entry in (entry for versions in found.values() for entry in versions):
        n_boxes[version_of(entry)] += len(entry.shapes)

    def rank(entry: Entry) -> tuple[object, ...]:
        version = version_of(entry)
        return entry.is_predicted, not entry.is_final, _LAST_CHOICES.get(entry.format, 0), -n_boxes[version], version

    for picture, versions in found.items():
        versions.sort(key=rank)
        for first, other in combinations(versions, 2):
            are_rivals = other.file != first.file and (are_corrections or other.format == first.format)
            if are_rivals and not other.is_predicted and _boxes_of(other) != _boxes_of(first):
                raise UserError(
                    f"{first.file} and {other.file} give {picture} different boxes. Keep only the annotations that "
                    "you want, such as the latest export, or give that file as the source."
                )
    return _about_unused([[one for one in own if not one.is_predicted] for own in found.values()])


def _boxes_of(entry: Entry) -> list[tuple[object, ...]]:
    digits = 3 if entry.is_relative else 0
    return sorted((one.name, *(round(side, digits) for side in one[1:5]), one.attributes) for one in entry.shapes)


def _about_unused(each_pictures: list[list[Entry]]) -> list[str]:
    if not (repeated := [versions for versions in each_pictures if len(versions) > 1]):
        return []
    used = sorted({" by ".join(filter(None, version_of(versions[0]))) for versions in repeated})
    unused = sorted({" by ".join(filter(None, version_of(entry))) for versions in repeated for entry in versions[1:]})
    n_differing = sum(len({len(entry.shapes) for entry in versions}) > 1 for versions in repeated)
    return [
        f"{len(repeated):,} pictures are annotated more than once, {n_differing:,} of them with different numbers of "
        f"boxes. They take their boxes from {format_list(used, 3)}, and not from {format_list(unused, 3)}. "
        "To choose otherwise, remove the annotations that you do not want."
    ]
