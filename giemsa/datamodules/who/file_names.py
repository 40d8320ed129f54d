"""The patients that file names stand for."""

import re

import pandas as pd

from giemsa.datamodules.labels import one_spelling
from giemsa.errors import UserError

# The leading number alone: one patient was imaged on two microscopes, under two longer prefixes.
NIH_PATIENT = re.compile(r"(?:^|/)(C\d+)(?!\d)[^/]*_IMG_[^/]*$", re.IGNORECASE)


def is_from_nih(name: str) -> bool:
    """Anyone may call a file c1_IMG_4080.jpg. NIH's own all say "thin", as C33P1thinF_IMG_20150619_114756.jpg does."""
    return bool(re.match(r"C\d+.*thin.*_IMG_", name.rpartition("/")[2], re.IGNORECASE))


def find_patients(samples: pd.DataFrame, pattern: str | None) -> pd.Series:
    """The manifest's patients, or else those in the ids; empty where there is none."""
    try:
        regex = NIH_PATIENT if pattern is None else re.compile(pattern)
    except re.error as error:
        raise UserError(f"--data.patient_pattern '{pattern}' is not a regular expression: {error}.") from error

    def patient_in(image_id: str) -> str:
        match = regex.search(image_id.rpartition("/")[2]) or regex.search(image_id)
        if match is None:
            return ""
        name = match.groupdict().get("patient") or match.group(1 if regex.groups else 0) or ""
        return name.upper() if pattern is None else name

    if samples["patient"].ne("").any():
        return samples["patient"]
    return one_spelling(samples["id"].map(patient_in))
