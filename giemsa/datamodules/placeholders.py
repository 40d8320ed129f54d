"""Patient ids such as "unknown", which many people share."""

import re

import pandas as pd

from giemsa.spelling import means_unknown

_FEWEST_PATIENTS = 8
_FILLER = re.compile(r"\D*(0+|9{2,}|-[19])(\.0+)?")


def without_placeholders(patients: pd.Series) -> pd.Series:
    """Empty the ids that say "unknown", and the words and fillers that far more samples have than any patient does."""
    counts = patients[patients != ""].value_counts()
    placeholders = [patient for patient in counts.index if means_unknown(patient) or patient.casefold() == "none"]
    counts = counts.drop(placeholders)
    if len(counts) >= _FEWEST_PATIENTS:
        # Among numbered patients a word stands out; among names, only its count does.
        factor = 3 if counts.index[:1000].str.contains(r"\d").mean() > 0.7 else 10
        # Against the third most common id, since two placeholders would hide each other.
        crowded = counts.index[counts > factor * counts.iloc[2]]
        placeholders += [patient for patient in crowded if _FILLER.fullmatch(patient) or not re.search(r"\d", patient)]
    return patients.mask(patients.isin(placeholders), "")
