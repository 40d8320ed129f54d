"""Which of a patient's samples each row of a manifest belongs to."""

import re

import pandas as pd

from giemsa.datamodules.extras import filled, readings_as_dates
from giemsa.datamodules.labels import one_spelling
from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.who.folders import visits_in
from giemsa.errors import UserError, format_list

SAMPLE_HEADERS = ("sample", "sample_id", "sampleid")
# How a sample is named after a number, and the headers of such numbers.
_TIMES = {
    "day{}": ("day", "days", "study_day", "visit_day"),
    "{}h": ("hours", "hour", "hrs"),
    "visit{}": ("visit", "visit_id", "visit_no", "visit_number", "timepoint", "time_point"),
}
_DATE_HEADERS = (
    *("visit_date", "sample_date", "collection_date", "date_of_visit", "date_of_collection", "date_collected", "date"),
)
_NUMBER = re.compile(r"(day|d|h|visit|v)? ?0*(\d+)(?:[.,](\d*?)0*)? ?(h|hrs?|hours?|d|days?)?", re.IGNORECASE)
_FORM_BY_INITIAL = {"d": "day{}", "h": "{}h", "v": "visit{}"}


def samples_in(sheet: pd.DataFrame, photographs: pd.DataFrame, file: str) -> pd.Series:
    """From the column of samples, or else from the times, dates or folders that differ within a patient."""
    people = photographs["patient"].where(photographs["patient"] != "", photographs["id"])
    times = [
        _times_in(sheet[column], form) for form, headers in _TIMES.items() if (column := find_column(sheet, *headers))
    ]
    if (column := find_column(sheet, *SAMPLE_HEADERS)) and len(written := filled(sheet[column])):
        samples = _on_every_row(one_spelling(written), [people], file)
        for values in times:
            if len(torn := _differing(values, [people, samples])):
                raise UserError(
                    f"{file}: column '{values.name}' differs within one sample in row {format_list(torn)}. "
                    f"Give each visit a name of its own in column '{column}'."
                )
        return samples
    samples = pd.Series("", sheet.index)
    for values in times:
        if len(_differing(values, [people, samples])):
            samples = (samples + " " + _on_every_row(values, [people, samples], file)).str.strip()
    if samples.ne("").any():
        return samples
    column = find_column(sheet, *_DATE_HEADERS)
    # Dates that agree need not be readable.
    has_several = column is not None and len(_differing(filled(sheet[column]), [people]))
    if has_several and len(_differing(days := _days_in(filled(sheet[column])), [people])):
        return _on_every_row(days, [people], file)
    return samples_by_folder(photographs)


def samples_by_folder(photographs: pd.DataFrame) -> pd.Series:
    """For patients who were named in another way, the folders of their visits, if anyone has several."""
    visits = photographs["id"].map(visits_in).where(photographs["patient"] != "", "")
    return visits if len(_differing(visits, [photographs["patient"]])) else pd.Series("", visits.index)


def _times_in(cells: pd.Series, form: str) -> pd.Series:
    """3, 3.0 and D3 are one day, named as it is first written. Only a bare number is named after its column."""
    names: dict[str, str] = {}

    def name(cell: str) -> str:
        if not (number := _NUMBER.fullmatch(cell)):
            return cell
        before, whole, fraction, after = number.groups("")
        unit = (before or after)[:1].lower()
        time = _FORM_BY_INITIAL.get(unit, form).format(f"{whole}.{fraction}".rstrip("."))
        return names.setdefault(time, cell if unit else time)

    return one_spelling(filled(cells)).map(name)


def _days_in(cells: pd.Series) -> pd.Series:
    """Without the time of day, in which one slide's photographs differ."""
    days, *other_readings = readings_as_dates(cells)
    # Where day and month may be swapped, the name claims neither order.
    return cells.groupby(days).transform("first").str.split().str[0] if other_readings else days.dt.strftime("%Y-%m-%d")


def _differing(values: pd.Series, groups: list[pd.Series]) -> pd.Index:
    """The rows of the groups that have several values."""
    return values.index[values.groupby([key[values.index] for key in groups]).transform("nunique") > 1]


def _on_every_row(values: pd.Series, groups: list[pd.Series], file: str) -> pd.Series:
    """A group's only value may stand on any of its rows."""
    values = values.reindex(groups[0].index)
    if len(blank := _differing(values, groups).intersection(values.index[values.isna()])):
        raise UserError(
            f"{file}: column '{values.name}' is empty in row {format_list(blank)}, for a patient who has several "
            "samples. Fill it in on each of their rows."
        )
    return values.fillna(values.groupby(groups).transform("first")).fillna("").astype(str)
