"""The verdicts that a run folder keeps from one run to the next."""

import pandas as pd

from giemsa.datamodules.fields.photographs import Photographs
from giemsa.datamodules.fields.verdicts import COLUMNS, WITHDRAWN, no_verdicts, read_verdicts, with_meanings
from giemsa.files import write_csv
from giemsa.jobs.diagnosis.files import DiagnosisFiles
from giemsa.report.wording import format_count
from giemsa.runs.files import csv_if_there
from giemsa.runs.folder import RunFolder
from giemsa.runs.migration import verdicts_in_suspects


def gather_verdicts(files: DiagnosisFiles, data: Photographs) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The folder's, and the corrections that are given: on the photographs, and on any that are gone."""
    kept, state = no_verdicts(), RunFolder(files).state
    if files.verdicts.exists():
        kept = read_verdicts(files.verdicts)
    elif state is not None:
        earlier = verdicts_in_suspects(csv_if_there(files.suspects), state.format_version)
        kept = with_meanings(earlier.reindex(columns=kept.columns, fill_value="")) if len(earlier) else kept
    return data.gather_verdicts(kept)


def keep_verdicts(files: DiagnosisFiles, here: pd.DataFrame, gone: pd.DataFrame) -> None:
    if len(here) or len(gone):
        write_csv(
            files.verdicts,
            pd.concat([here, gone]).sort_values("time", kind="stable").assign(id=lambda rows: rows["named"])[COLUMNS],
        )
    else:
        files.verdicts.unlink(missing_ok=True)


def about_gone(gone: pd.DataFrame) -> list[str]:
    if (gone := gone[gone["kind"] != WITHDRAWN]).empty:
        return []
    return [
        f"verdicts.csv keeps {format_count(len(gone), 'verdict')} that cannot count, since the photographs were "
        "removed or replaced."
    ]
