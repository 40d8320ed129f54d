"""Rows of one id that cannot all be of one person."""

import re

import pandas as pd

from giemsa.datamodules.extras import category_keys, filled
from giemsa.errors import UserError
from giemsa.spelling import header_words

LIFELONG = re.compile(
    r"(patient_)?(sexe?|gender|dob|(date|year)_of_birth|birth_?(date|year|day)|(sur|first_|last_|family_)name)"
    r"|patient_name"
)
# Each site numbers its own patients. In training it does no harm to take two such people for one.
LIFELONG_OR_SITE = re.compile(
    rf"{LIFELONG.pattern}|(study_|health_)?(site|hospital|clinic|cent(re|er)|facility|country)(_name|_code)?"
)


def refuse_contradictions(columns: pd.DataFrame, patients: pd.Series, headers: re.Pattern[str], file: str) -> None:
    """Stop if a patient has two values in a column with one of these headers. An empty cell contradicts nothing."""
    for header in (header for header in columns if headers.fullmatch(header_words(header))):
        cells = filled(columns[header][patients != ""])
        keys = category_keys(cells)
        if len(torn := patients[keys.index][keys.groupby(patients).transform("nunique") > 1]):
            first, second, *_ = cells[keys[torn.index[torn == torn.iloc[0]]].drop_duplicates().index]
            raise UserError(
                f"{file}: patient '{torn.iloc[0]}' has both '{first}' and '{second}' in column '{header}'. If these "
                "are two people, give them distinct ids. If they are one, correct the column or rename it."
            )
