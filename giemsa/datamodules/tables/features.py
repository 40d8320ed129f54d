"""Choosing, reading and vetting the columns that a model learns from."""

from dataclasses import replace

import numpy as np
import pandas as pd

from giemsa.datamodules.sheets import find_column
from giemsa.datamodules.tables import columns as table_columns
from giemsa.datamodules.tables.checks import refuse_giveaways
from giemsa.datamodules.tables.copies import agree_beyond_chance, find_copies, hash_rows, link_rows
from giemsa.datamodules.tables.interpolation import refuse_interpolated_rows
from giemsa.datamodules.tables.joined import ONE_HOT_SUFFIX, with_columns_joined
from giemsa.datamodules.tables.levels import FEWEST_IN_A_CATEGORY, may_hold_names, without_personal_levels
from giemsa.datamodules.tables.missing import MissingCodes, codes_by_column
from giemsa.datamodules.tables.overlap import aliases_of
from giemsa.datamodules.tables.people import People, keys_of, training_people
from giemsa.datamodules.tables.pressures import parts_of, pressure_columns, with_pressures_parted
from giemsa.datamodules.tables.ranges import refuse_missing_codes, refuse_two_scales
from giemsa.datamodules.tables.readings import Features, Reading, read_beside, read_features
from giemsa.datamodules.tables.visits import find_patient_marks
from giemsa.datamodules.values import flag, folded, infer_column
from giemsa.errors import UserError, format_list
from giemsa.spelling import normalise_name


class TrainingTable:
    """A table on its way to `fit`. `names` are its columns but the target, the patient and the split."""

    def __init__(
        self,
        sheet: pd.DataFrame,
        names: list[str],
        decimal_mark: str | None,
        options: dict[str, list[str]],
        missing: MissingCodes,
        chosen: list[str],
    ) -> None:
        """Only the `chosen` columns may be learned from. The others can still name the patients."""
        as_text = set(map(normalise_name, options["drop"] + options["categorical"]))
        parted = pressure_columns(sheet, [name for name in names if normalise_name(name) not in as_text])
        self.sheet, self.decimal_mark = with_pressures_parted(sheet, parted, missing), decimal_mark
        self.names = [part for name in names for part in (parts_of(name) if name in parted else [name])]
        self.chosen = [part for name in chosen for part in (parts_of(name) if name in parted else [name])]
        kept = set(map(normalise_name, options["keep"]))
        # Identifiers are looked for where several columns of one name are a single one.
        self.joined, self.members = with_columns_joined(
            self.sheet.drop(columns=parted), [name for name in self.names if normalise_name(name) not in kept]
        )
        headers = [*self.sheet, *self.members]
        self.codes = codes_by_column(headers, missing)
        self.named = table_columns.named_columns(headers, {**options, "missing": list(self.codes)})
        self.named["keep"] |= {part for name in parted if name in self.named["keep"] for part in parts_of(name)}
        self.notes: list[str] = []
        self.caveats: list[str] = []
        self.people: People
        self.features: Features
        self.aliases: np.ndarray
        # None if all the columns that describe a patient are learned from.
        self.whole: Reading | None = None

    def learn(
        self, samples: pd.DataFrame, target: str, patient: str | None, is_chosen: bool, dividing: str | None
    ) -> pd.DataFrame:
        """Find `people`, `features`, `whole` and `aliases`, and return the samples with their `copies`."""
        # A row may come again under another site, so the `dividing` column is no part of it.
        described = [name for name in self._describing_names(target, patient, is_chosen) if name != dividing]
        dropped = self._with_members(self.named["drop"])
        names = [name for name in self.chosen if name in described and name not in dropped]
        table_columns.refuse_feature_count(len(names))
        columns = {name: infer_column(name, self.sheet[name], name in self.named["categorical"]) for name in described}
        self.features = read_features(self.sheet, [columns[name] for name in names], self.decimal_mark)
        self._refuse_codes_and_units()
        if set(described) - set(names):
            whole = list(columns.values())[: 2 * table_columns.MAX_FEATURES]
            self.whole = read_beside(self.features, self.sheet, whole, self.decimal_mark)
        labels, people = samples["label"].to_numpy(), self.people
        patients = keys_of(people.patients).to_numpy()
        links = [keys_of(table_columns.patients_in(self.joined[name])).to_numpy() for name in people.grouping]
        persons = link_rows(len(samples), [patients, *links])
        self.aliases = aliases_of(people, persons)
        has_ids = (patients != "").all() and len(set(persons)) < len(persons)
        for reading in self._readings:
            links += self._link_agreeing_rows(reading, labels, persons if has_ids else np.arange(len(samples)))
        persons = link_rows(len(samples), [patients, *links])
        self._hide_personal_texts(persons, has_ids)
        refuse_giveaways(self.features, labels, target, self.named["keep"])
        tested = samples["split"].eq("test").to_numpy()
        for reading in self._readings:
            refuse_interpolated_rows(reading, labels, tested if tested.any() else ~tested, self.named["keep"])
        # Where the whole rows tell people apart, those who agree only in a few features do so by chance.
        telling = self._readings
        if self.whole is not None and not agree_beyond_chance(self.features.values, labels):
            telling = [self.whole]
        copies = [find_copies(reading.values, persons, samples) for reading in telling]
        if repeats := len(samples) - len(set(link_rows(len(samples), copies))):
            self.notes.append(f"{repeats:,} rows repeat another row, and stay on its side of every split.")
        return samples.assign(copies=link_rows(len(samples), [*links, *copies]).astype(str))

    def refuse_unlearned(self, named: list[str]) -> None:
        """A column that the user has named by itself may not be left out with only a note."""
        spared = {column.name for column in self.features.columns} | self.named["drop"]
        if unlearned := [name for name in self.chosen if name not in spared and find_column(named, name)]:
            raise UserError(
                f"--data.features names {format_list(unlearned)}, which would not be learned from. "
                f"{' '.join(self.notes)} Take it out, or give {flag('keep', unlearned)}."
            )

    def refuse_codes_in(self, names: list[str | None]) -> None:
        """In columns that divide the rows, whether or not they are learned from."""
        columns = [infer_column(name, self.sheet[name]) for name in self.names if name in names]
        refuse_missing_codes(read_beside(self.features, self.sheet, columns, self.decimal_mark), self.codes)

    @property
    def _readings(self) -> list[Reading]:
        """Copies may differ in a column that is left out, and people who agree in the features may not be one."""
        return [self.features] if self.whole is None else [self.whole, self.features]

    def _with_members(self, names: set[str | None]) -> set[str | None]:
        return names | {member for name, members in self.members.items() if name in names for member in members}

    def _describing_names(self, target: str, given: str | None, is_chosen: bool) -> list[str]:
        """The columns that are no identifiers."""
        kept, dropped = self.named["keep"], self.named["drop"]
        candidates = [name for name in (*self.names, *self.members) if name in self.joined and name not in kept]
        self.people, found = training_people(self.joined, candidates, dropped, target, given, is_chosen)
        patient, grouping = self.people.column, self.people.grouping
        # The median of so few would be a patient's own value, and would be stored in the shareable model.
        few = [name for name in candidates if len(folded(self.joined[name])) < FEWEST_IN_A_CATEGORY]
        found.reasons = dict.fromkeys(few, f"fewer than {FEWEST_IN_A_CATEGORY} rows have a value") | found.reasons
        if self.people.stem is not None:
            self.notes.append(
                f"Column '{patient}' names visits, and the part that they share, such as "
                f"'{self.people.patients.max()}', is taken for the patient. It is not learned from."
            )
        elif patient != given:
            self.notes.append(
                f"Column '{patient}' behaves like a patient's id, so it keeps rows together and is not learned from. "
                f"If it is none, give {flag('keep', [patient])}."
            )
        for name, reason in found.reasons.items():
            note = f"Column '{name}' is not learned from: {reason}."
            if name != patient and name in grouping:
                self.notes.append(f"{note} Rows that share it stay on one side of every split.")
            elif name != patient and name not in dropped and name in (*self.chosen, *self.members):
                self.notes.append(note)
        left_out = self._with_members({patient, *grouping, *found.reasons})
        return [name for name in self.names if name not in left_out]

    def _refuse_codes_and_units(self) -> None:
        refuse_missing_codes(self.features, self.codes)
        for column, values in self.features.by_column():
            if column.name not in self.named["keep"]:
                refuse_two_scales(column, values, self.sheet.index)

    def _link_agreeing_rows(self, table: Reading, labels: np.ndarray, persons: np.ndarray) -> list[np.ndarray]:
        """Find the visits that no id ties together, as when there is none or it is misspelled."""
        columns, values = table.columns, table.values
        rows = np.sort(np.unique(persons, return_index=True)[1])
        marks = find_patient_marks(values[rows], [column.kind == "number" for column in columns], labels[rows])
        if not marks:
            return []
        table.columns = [replace(column, marks_patient=index in marks) for index, column in enumerate(columns)]
        cause, advice = "several rows, but no column names them", "add a patient column"
        if len(rows) < len(persons):
            cause, advice = f"several ids in column '{self.people.column}'", "give each patient one id"
        caveat = (
            f"Patients seem to have {cause}. Rows that agree in {format_list((columns[i].name for i in marks), 10)} "
            f"stay on one side of every split, and the intervals may be too narrow. If you can, {advice}."
        )
        if caveat not in self.caveats:
            self.caveats.append(caveat)
        return [hash_rows(values[:, marks]).astype(str)]

    def _hide_personal_texts(self, persons: np.ndarray, has_ids: bool) -> None:
        columns, values = self.features.columns, self.features.values
        spared = self.named["keep"] | self.named["categorical"]
        measurements = None if has_ids else values[:, [column.kind == "number" for column in columns]]
        common = [
            column if column.name in spared else without_personal_levels(column, cells, persons, measurements)
            for column, cells in self.features.by_column()
        ]
        if changed := [before.name for before, after in zip(columns, common, strict=True) if before != after]:
            self.notes.append(
                f"In {format_list(changed)}, texts that fewer than {FEWEST_IN_A_CATEGORY} patients seem to have count "
                "as missing, since they could identify someone. Their rows are marked for referral."
            )
        rare = self._rare_one_hot_columns(persons)
        if changed or rare:
            common = [column for column in common if column.levels or column.kind != "category"]
            common = [column for column in common if column.name not in rare]
            table_columns.refuse_feature_count(len(common))
            self.features = read_features(self.sheet, common, self.decimal_mark)
        table_columns.refuse_many_levels(common)
        if named := [column.name for column in common if any(map(may_hold_names, column.levels))]:
            self.notes.append(
                f"The texts of {format_list(named, 20)} are stored in the shareable model. "
                f"If they name people, give {flag('drop', named)}."
            )

    def _rare_one_hot_columns(self, persons: np.ndarray) -> set[str]:
        """Their headers are categories' texts, and fall under the same rule."""
        rare: set[str] = set()
        for header, members in self.members.items():
            if header.endswith(ONE_HOT_SUFFIX) and header not in self.named["keep"]:
                few = {
                    column.name
                    for column, cells in self.features.by_column()
                    if column.name in members and len(set(persons[cells == 1])) < FEWEST_IN_A_CATEGORY
                }
                if few:
                    self.notes.append(
                        f"{len(few)} of the columns {header} are not learned from: fewer than {FEWEST_IN_A_CATEGORY} "
                        "patients have each, so its header could identify someone."
                    )
                rare |= few
        return rare
