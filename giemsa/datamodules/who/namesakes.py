"""Folders whose names differ and are still one person's, as P01_100x and P01_60x are. This is for training alone."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import pairwise

from giemsa.datamodules.who.folder_names import is_short_visit, looks_like_id
from giemsa.errors import UserError, format_list

_JOINT = re.compile(r"[\s_\-.(]+|(?<=\d)(?=[^\W\d_])")


def joined_namesakes(patients: Collection[str]) -> dict[str, str]:
    """The id that stands for each name, where several names share one."""
    parts = {name: split for name in patients if (split := _id_and_rest(name))}
    rests = defaultdict(set)
    for own, rest in parts.values():
        rests[own].add(rest)
    # S1_P01 and S1_P02 are two people of one site. P01_S1 and P02_S1 show that the code after an id is a part.
    codes = {rest for _, rest in parts.values() if _may_be_id(rest)}
    are_parts = len(codes) < len({own for own, rest in parts.values() if rest in codes})
    return {
        name: own
        for name, (own, rest) in parts.items()
        if own in patients or (len(rests[own]) > 1 and (are_parts or not _may_be_id(rest)))
    }


def refuse_visits_around_ids(folders: Iterable[tuple[str, ...]]) -> None:
    """D0/P01 and D3/P01 are one person's visits, and H1/S01 and H2/S01 two people's slides. Either guess can leak."""
    holders = defaultdict(set)
    for parts in folders:
        for outer, inner in pairwise(parts):
            if is_short_visit(outer) and looks_like_id(inner) and not is_short_visit(inner):
                holders[inner].add(outer)
    if shared := next((inner for inner in sorted(holders) if len(holders[inner]) > 1), None):
        raise UserError(
            f"The folders {format_list(sorted(holders[shared]), 3)} each hold a {shared}, and may be visits or people. "
            "If they are visits, give --data.patient_pattern '([^/]+)/[^/]+$' for the folder around each picture. "
            "Otherwise name the patients in a fields.csv, or with a pattern of your own."
        )


def _id_and_rest(name: str) -> tuple[str, str] | None:
    place, slash, last = name.rpartition("/")
    for joint in _JOINT.finditer(last):
        head, tail = last[: joint.start()], last[joint.end() :]
        if looks_like_id(head) and tail:
            own, rest = (tail, head) if is_short_visit(head) and looks_like_id(tail) else (head, tail)
            return place + slash + own, rest
    return None


def _may_be_id(text: str) -> bool:
    return text.isdigit() or (looks_like_id(text) and not is_short_visit(text) and not re.fullmatch(r"\d+[xX]", text))
