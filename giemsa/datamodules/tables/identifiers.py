"""Columns that name a person or a row, recognised by how their values behave. A usual header only adds to that."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from giemsa.datamodules.sheets import UNNAMED
from giemsa.datamodules.tables.visits import constant_within
from giemsa.datamodules.values import folded, holds_dates, holds_numbers
from giemsa.spelling import header_words

_ROW_HEADER = re.compile(r"index|idx|unnamed_(column_)?\d+|s_?n|s_?no|serial(_.*)?|#|no|nr|row(_.*)?")
_ID_HEADER = re.compile(r"(.*_)?(ids?|uuid|mrn|identifier|identifiant)|id_.*|pid|subject|participant")
_PERSON_HEADER = re.compile(
    r"((patient|subject|participant|child|mother|father|guardian|doctor|nurse|first|last|full|family|given)s?_?(s_)?)*"
    r"(names?|surname|initials|nom|prenom|nome|nombre|apellidos?|jina|naam|vorname|nachname)"
    r"((_(of|du|de|do|del|la))?_(patient|paciente|mgonjwa|child|famille|complet[o]?))?"
    r"|(.*_)?((tele)?phone|mobile|tel|telefone?|telefono|e_?mail)(_(no|number))?"
)
_CONTACT_HEADER = re.compile(r".*(phone|mobile|tel|mail).*")
_NUMBERED_HEADER = re.compile(r".*_(no|nr|num|number|#|code)|record|case|number|.*_name")
_MEASUREMENT_HEADER = re.compile(
    r"(.*_)?(age|year|weight|height|count|density|parasit[a-z]*|platelets?|plt|wbc|rbc|income|g|kg|cm|ul)(_.*)?"
)
_CODE = re.compile(r"[^\W\d_]*[-/_ #]?\d+([-/_]?[^\W\d_]*[-/_]?\d+)*[^\W\d_]?")
_PHONE = re.compile(r"\+?[\d ()/.-]{8,}")
_FEWEST_VALUES = 8
_MANY_VALUES = 20
_FEW_ROWS = 12
_DATE_WORDS = {"date", "datetime", "timestamp", "dob"}
_DAYS_2000_TO_2036 = (36_526, 50_000)
IS_IDENTIFIER = "it is an id, a name or free text"
# Between the headers of a given name and a surname that are read as one column.
NAME_JOINT = " + "


@dataclass
class Identifiers:
    # Why each column is not learned from.
    reasons: dict[str, str] = field(default_factory=dict)
    # The columns whose equal values must stay together; the one most like a patient's id is first.
    grouping: list[str] = field(default_factory=list)
    # The columns that may name patients, where the data does not settle it.
    doubtful: list[str] = field(default_factory=list)
    # Each column's values, numbered in their order; -1 is missing.
    codes: pd.DataFrame = field(default_factory=pd.DataFrame)
    numeric: set[str] = field(default_factory=set)

    @property
    def naming(self) -> list[str]:
        """The columns whose values may name a person."""
        return [name for name, reason in self.reasons.items() if reason == IS_IDENTIFIER and not numbers_rows(name)]


def find_identifiers(
    sheet: pd.DataFrame, candidates: list[str], target: str | None, patient: str | None
) -> Identifiers:
    texts = {name: _without_zero_decimals(folded(sheet[name])) for name in sheet}
    numeric = {name for name, text in texts.items() if len(text) and holds_numbers(text.head(2000))}
    codes = pd.DataFrame({name: _ordered_codes(text, name in numeric, sheet.index) for name, text in texts.items()})
    # Copies of whole rows would make any measurement look like an id, even if the rows were numbered afterwards.
    repeating = [name for name in sheet if codes[name].duplicated().any()]
    originals = codes[~codes.duplicated(repeating if len(repeating) > 3 else None)]
    found, ranks = Identifiers(codes=codes, numeric=numeric), {}
    for name in candidates:
        header, text = header_words(name), texts[name]
        distinct = text.nunique()
        if text.empty:
            found.reasons[name] = "it is empty"
        elif holds_dates(text.head(500)) or (distinct > 2 and _is_headed_as_dates(header, text.head(500))):
            found.reasons[name] = "it holds dates"
        elif distinct > 2:
            behaviour = _Behaviour(name, text, originals if name in repeating else codes, numeric, patient)
            is_identifier, groups_rows = behaviour.judge(target)
            if is_identifier:
                found.reasons[name] = IS_IDENTIFIER
            elif _counts_days(header, text):
                found.reasons[name] = "it seems to hold dates, as counts of days"
            if groups_rows:
                ranks[name] = (len(text) == len(sheet), not _names_people(name), distinct)
            elif groups_rows is None:
                found.doubtful.append(name)
    found.grouping = sorted(ranks, key=ranks.__getitem__, reverse=True)
    return found


def holds_contacts(name: str) -> bool:
    return bool(_CONTACT_HEADER.fullmatch(header_words(name)))


def numbers_rows(name: str) -> bool:
    return bool(_ROW_HEADER.fullmatch(header_words(name)))


class _Behaviour:
    """How one column's values fall on the rows, and on the patients if those are known."""

    def __init__(self, name: str, text: pd.Series, codes: pd.DataFrame, numeric: set[str], patient: str | None) -> None:
        self.name, self.header, self.is_numeric, self.numeric = name, header_words(name), name in numeric, numeric
        self.knows_patients, self.repeats = patient is not None, not text.is_unique
        self.codes = codes[codes[name] >= 0]
        if patient is not None:
            self.codes = self.codes.drop_duplicates([patient, name]).drop(columns=patient)
        self.text = text[self.codes.index]
        self.sizes = self.text.value_counts()

    def judge(self, target: str | None) -> tuple[bool, bool | None]:
        """Whether it is an identifier, and whether it groups rows: None where it may."""
        named = (
            self.name.startswith(UNNAMED)
            or numbers_rows(self.name)
            or _names_people(self.name)
            or bool(_ID_HEADER.fullmatch(self.header))
        )
        written_like_id = self._is_written_like_an_id()
        if self.is_numeric and not (named or written_like_id) and not self._could_be_numeric_id():
            return False, False
        many = len(self.sizes) >= _MANY_VALUES
        like_id = named or written_like_id or (self.is_numeric and self._is_issued())
        nearly_unique = len(self.text) >= 10 and len(self.sizes) >= 0.9 * len(self.text)
        like_id |= bool((nearly_unique or many) and _NUMBERED_HEADER.fullmatch(self.header) and self.sizes.mean() <= 3)
        free_text = not self.is_numeric and (nearly_unique or (many and self.sizes.mean() < 4))
        if self.sizes.max() == 1:
            return like_id or free_text, like_id and self.repeats and not self.knows_patients
        constant = self._constant_columns()
        if self.knows_patients:
            # Such as a household's phone, or the true patient beside a visit's number.
            return like_id or free_text, like_id and target in constant
        small_groups = self.sizes.mean() <= _FEW_ROWS
        # Namesakes share a sex or a village too, but not an age or a diagnosis.
        may_be_namesakes = _names_people(self.name) and (not small_groups or NAME_JOINT in self.name)
        if may_be_namesakes and target not in constant and self.numeric.isdisjoint(constant):
            return True, None
        # One column that stays the same may be a village's district. The target as well, and it is a patient.
        settled = (target in constant and len(constant) > 1) or (
            (target in constant or len(constant) > 1) and (small_groups or many)
        )
        if (constant and like_id) or (settled and not self.is_numeric):
            return True, True
        if settled or (constant and small_groups and (self.is_numeric or many)):
            return True, None
        if like_id or free_text:
            return True, False if nearly_unique and not named else None
        return False, False

    def _constant_columns(self) -> list[str]:
        if len(self.sizes) < _FEWEST_VALUES or self.sizes.max() > len(self.text) / 4:
            return []
        others = self.codes.drop(columns=self.name)
        constant = others.columns[constant_within(self.codes[self.name].to_numpy(), others.to_numpy())]
        # A code and its description go together whatever they stand for.
        return [
            name
            for name in constant
            if self.is_numeric or name in self.numeric or others[name].nunique() < 0.9 * len(self.sizes)
        ]

    def _is_written_like_an_id(self) -> bool:
        values = self.sizes.index[:500].to_series()
        if len(values) < _FEWEST_VALUES or _MEASUREMENT_HEADER.fullmatch(self.header):
            return False
        # Counts are rounded, and differ in length.
        long = values.str.fullmatch(_PHONE) & (values.str.count(r"\d") >= 8) & ~values.str.fullmatch(r"-?\d+\.\d+|.*00")
        if long.mean() > 0.8 or values.str.fullmatch(r"0\d{2,}").mean() > 0.2:
            return True
        coded = not self.is_numeric and values.str.fullmatch(_CODE).mean() > 0.9
        return bool(coded and (self.sizes.mean() <= _FEW_ROWS and len(values) >= _MANY_VALUES))

    def _could_be_numeric_id(self) -> bool:
        return bool(
            len(self.sizes) >= _FEWEST_VALUES
            and not _MEASUREMENT_HEADER.fullmatch(self.header)
            and self.sizes.index[:2000].str.fullmatch(r"\d{1,18}").all()
            and self.sizes.index.str.isdigit().all()
        )

    def _is_issued(self) -> bool:
        """Whether whole numbers were handed out, in sequence or by lot, rather than measured."""
        in_order = self.text.drop_duplicates().map(int).to_numpy(dtype=float)
        numbers, steps = np.sort(in_order), np.diff(in_order)
        if len(numbers) < 10:
            return False
        unique, dense = self.sizes.max() == 1, np.ptp(numbers) < 1.25 * len(numbers)
        if unique and (dense or (steps > 0).all() or (steps < 0).all()):
            return True
        # Measurements this close together would now and then be equal.
        if unique and (1 / (numbers[4:] - numbers[:-4])).sum() * 1.5 > 12:
            return True
        if numbers[0] >= 1900 and numbers[-1] <= 2100:
            return False
        if dense and (numbers[0] >= 1000 or self.sizes.var() < 0.1 * self.sizes.mean()):
            return True
        if dense and not unique and self._constant_columns():
            return True
        # Measurements thin out towards their extremes, and long ones are rounded.
        same_width = numbers[0] >= 1000 and (numbers >= 10 ** np.floor(np.log10(numbers[-1]))).mean() > 0.85
        # An even spread is 3.5 standard deviations wide, and a bell of 60 values 4.6.
        spread_evenly = np.ptp(numbers) < 3.75 * numbers.std()
        sparse_enough = len(numbers) >= 60 if unique else len(numbers) >= 30 and bool(self._constant_columns())
        return bool(same_width and spread_evenly and sparse_enough and (numbers % 5 == 0).mean() < 0.5)


def _without_zero_decimals(text: pd.Series) -> pd.Series:
    """Programs save a column of whole numbers as 7.0 once it has a gap."""
    return text.str.removesuffix(".0") if all(cell.endswith(".0") for cell in text) else text


def _names_people(name: str) -> bool:
    return any(_PERSON_HEADER.fullmatch(header_words(part)) for part in name.split(NAME_JOINT))


def _is_headed_as_dates(header: str, text: pd.Series) -> bool:
    """A program may save a date as a count of days. A small number is a duration, and a word is an answer."""
    if _DATE_WORDS.isdisjoint(header.split("_")):
        return False
    is_small = pd.to_numeric(text.str.replace(",", "."), errors="coerce").abs() < 1000
    return bool((text.str.contains(r"\d") & ~is_small).mean() > 0.5)


def _counts_days(header: str, text: pd.Series) -> bool:
    """Whether the numbers are recent dates, as a spreadsheet counts them."""
    days = pd.to_numeric(text.head(500), errors="coerce")
    return bool(days.between(*_DAYS_2000_TO_2036).all() and not _MEASUREMENT_HEADER.fullmatch(header))


def _ordered_codes(text: pd.Series, is_numeric: bool, rows: pd.Index) -> pd.Series:
    """Number the values in their order, with -1 for a missing one."""
    codes, distinct = pd.factorize(text, sort=True)
    if is_numeric:
        numbers = pd.to_numeric(distinct.str.replace(",", "."), errors="coerce")
        codes = np.argsort(np.argsort(numbers.to_numpy(), kind="stable"))[codes]
    return pd.Series(codes, index=text.index).reindex(rows, fill_value=-1)
