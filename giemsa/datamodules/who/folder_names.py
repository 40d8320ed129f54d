"""What a folder holds, as far as its name tells."""

import re
from enum import Enum, auto
from functools import lru_cache
from pathlib import PurePosixPath

from giemsa.class_names import SPECIES, means_infected
from giemsa.datamodules.split_names import split_names
from giemsa.spelling import means_unknown, normalise_name


class FolderKind(Enum):
    # A class or a split, which holds many people.
    CLASS = auto()
    # A date, a task or a batch. It holds many people, unless it lies within one's folder.
    BATCH = auto()
    # What a camera or a tool made, which says nothing.
    TOOL = auto()
    VISIT = auto()
    SLIDE = auto()
    # One view of a slide.
    FIELD = auto()
    # A code such as P01, which is almost surely a person's.
    ID = auto()
    # Anything else: a person, a place, or a part of a person's photographs.
    NAME = auto()


_CAMERA = re.compile(r"dcim|camera(_roll)?|\d{3}(canon|nikon|apple|media|msdcf|olymp|andro|_?pana|_?fuji|eos\w\w)")
_TOOL = re.compile(
    r"((jpe?g|png|tiff?|raw|all|thin|thick)_?)?"
    r"(images?|imgs?|photos?|photographs?|pictures?|pics|fields?|smears?|slides|data)?"
    rf"|{_CAMERA.pattern}|patients|controls?|new_folder.*"
    r"|annotat(ed|ions?)|labels?|obj|ds\d?|default|export|data_?set|(coco|voc|yolo_?v?)\d*|vocdevkit"
    r"|(olympus|nikon|leica|zeiss|motic|amscope|optika|euromex|labomed|primo_?star|canon|sony|fujifilm|panasonic"
    r"|iphone|samsung|galaxy|huawei|xiaomi|redmi|tecno|infinix|microscope|camera|phone)([_\d].*)?|[bc]x_?[2-6][13]"
    r"|(10|20|40|50|60|63)0{0,2}_?[x×](_?(oil|objective))?|[x×]_?(40|60|100|400|1000)_(oil|objective)|[x×]_?1000?"
)
_DATE = (
    r"(19|20)\d\d_?(0[1-9]|1[0-2])_?([0-2]\d|3[01])|\d\d?_\d\d?_(19|20)\d\d"
    r"|(\d\d?_?)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*_?(\d\d?,?_)?(19|20)\d\d"
)
_NUMBER = r"(_?\d+|_[a-z])"
_BATCH = re.compile(
    rf"{_DATE}|(task|job|project|batch|set|subset|part|lot|run|round|session|fold|group|upload|export|exp|experiment"
    rf"|folder|data_?set|images|photos){_NUMBER}(_.*)?|(task|batch)_.*"
)
_VISIT = re.compile(
    r"(day|jour|dia|visite?|week|hours?|time_?point|follow_?up)_?\d+(_.*)?|visit_[a-z]|\d+_?(h|hrs?|hours?|days?)"
    r"|baseline|follow_?up|admission|discharge|(pre|post|before|after)(_?treatment)?"
)
_SLIDE = re.compile(rf"((thin|thick)_?)?(slide|smear|film|sample|specimen|rep|replicate){_NUMBER}(_.*)?")
_FIELD = re.compile(rf"((thin|thick)_?)?(field|fov|hpf){_NUMBER}(_.*)?")
# Elsewhere, D3 or H24 may well be a person.
_SHORT_VISIT = re.compile(r"[dhjtvw]_?\d{1,2}")
_CODE = re.compile(
    r"(?!lab|box)([^\W\d_]{1,3}_?|(patient|case|subject|participant|person|child|donor)_?(id|no)?_?#?)\d.*"
    r"|\d{3}.*|\d+_?[^\W\d_]+\d.*"
)
_YEAR_OR_MONTH = re.compile(r"(19|20)\d\d(_.*|0[1-9]|1[0-2])?")
_AFTER_ID = re.compile(
    rf"({_VISIT.pattern}|{_SHORT_VISIT.pattern}|{_SLIDE.pattern}|{_FIELD.pattern}|{_DATE}|thin|thick|retake|repeat)(_.*)?"
)
_JOINT = re.compile(r"[\s_\-.]+|(?<=\d)(?=[^\W\d_]{3})")


@lru_cache(maxsize=10_000)
def _kind_of(folder: str, is_within_id: bool) -> FolderKind:
    name = normalise_name(folder)
    is_class = not re.search(r"\d", name) and any(
        means_infected(part) is not None or part in SPECIES for part in (folder, *name.split("_"))
    )
    if is_class or split_names([folder]) or means_unknown(folder):
        return FolderKind.CLASS
    if _TOOL.fullmatch(name):
        return FolderKind.TOOL
    if _BATCH.fullmatch(name):
        return FolderKind.BATCH
    if _VISIT.fullmatch(name) or (is_within_id and _SHORT_VISIT.fullmatch(name)):
        return FolderKind.VISIT
    if _SLIDE.fullmatch(name):
        return FolderKind.SLIDE
    if _FIELD.fullmatch(name):
        return FolderKind.FIELD
    return FolderKind.ID if looks_like_id(folder) else FolderKind.NAME


def folders_of(file: str) -> tuple[str, ...]:
    """From the outermost, with P01_day0 and day0_P01 read as P01/day0."""
    return tuple(part for folder in PurePosixPath(file).parts[:-1] for part in _parted(folder))


@lru_cache(maxsize=10_000)
def _parted(folder: str) -> tuple[str, ...]:
    for joint in _JOINT.finditer(folder):
        head, tail = folder[: joint.start()], folder[joint.end() :]
        kinds = kinds_of((head, tail))
        follows_id = kinds[0] is FolderKind.ID and _AFTER_ID.fullmatch(normalise_name(tail))
        # After a word, only a visit counts: blood_sample_1 and blood_sample_2 may be two people.
        follows = (follows_id and kinds[1] is not FolderKind.CLASS) or kinds == [FolderKind.NAME, FolderKind.VISIT]
        if follows and _kind_of(folder, False) in (FolderKind.ID, FolderKind.NAME):
            return (head, *_parted(tail))
        # A bare number after a date may be a time of day.
        is_part = kinds[0] in (FolderKind.VISIT, FolderKind.SLIDE) or is_date(head)
        if is_part and kinds[1] is FolderKind.ID and tail[0].isalpha():
            return (*_parted(tail), head)
    return (folder,)


def is_part_of_slide(folder: str) -> bool:
    """A field's folder, or one that a camera began by itself."""
    return _kind_of(folder, False) is FolderKind.FIELD or bool(_CAMERA.fullmatch(normalise_name(folder)))


def looks_like_id(text: str) -> bool:
    """P01, KH-7, 0042 and patient 3 do. A word, ward3, a year and a small number do not."""
    name = normalise_name(text)
    return bool(_CODE.fullmatch(name) and not _YEAR_OR_MONTH.fullmatch(name))


def kinds_of(folders: tuple[str, ...]) -> list[FolderKind]:
    """Of folders that lie within each other, from the outermost."""
    kinds: list[FolderKind] = []
    for folder in folders:
        kinds.append(_kind_of(folder, FolderKind.ID in kinds))
    return kinds


def is_short_visit(folder: str) -> bool:
    return bool(_SHORT_VISIT.fullmatch(normalise_name(folder)))


def is_date(folder: str) -> bool:
    return bool(re.fullmatch(_DATE, normalise_name(folder)))
