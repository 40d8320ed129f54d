"""Counting each patient's cells, and choosing what a microscopist should look at."""

import io
from collections.abc import Mapping

import pandas as pd
from PIL import Image
from torch import Tensor

from giemsa.batches import Outputs
from giemsa.datamodules.fields.photographs import Photographs
from giemsa.errors import format_list
from giemsa.evaluation.decision import DecisionSettings
from giemsa.evaluation.parasitaemia import sensitivity_from
from giemsa.fields.records import FieldRecord, FieldRecords
from giemsa.inputs import Purpose
from giemsa.jobs.base import Job, Rows
from giemsa.jobs.diagnosis import counts
from giemsa.jobs.diagnosis.methods import describe_diagnosis
from giemsa.jobs.diagnosis.patients import DETECTED, FalseAlarms, diagnose_patients, score_patients
from giemsa.jobs.diagnosis.results import DiagnosisFiles, DiagnosisSummary, read_results
from giemsa.jobs.methods import Course
from giemsa.jobs.review import ReviewPictures
from giemsa.jobs.subgroups import extras_beside
from giemsa.lightning_modules.fields.field_reader import FieldReader
from giemsa.report.methods import Methods
from giemsa.report.results import Results
from giemsa.report.wording import format_count
from giemsa.runtime.cache import key_of
from giemsa.runtime.console import track
from giemsa.runtime.ranks import describe_hardware

# Of each patient, those that are not yet reviewed.
_FEWEST_SUSPECTS, _MOST_SUSPECTS = 3, 24
_FIELD_COLUMNS = ["field", "patient", "red_cells", "white_cells", "infected", "used", "reason"]


class DiagnosisJob(Job[FieldReader, Photographs]):
    def rows(self, samples: Tensor, outputs: Outputs) -> dict[str, Rows]:
        return {"keys": Rows(samples, outputs["keys"])}

    def evaluate(self, rows: Mapping[str, Rows], purpose: Purpose, settings: DecisionSettings) -> None:
        files, data = DiagnosisFiles(self.files.root), self.data
        self._keys = [bytes(key).hex() for key in rows["keys"].values.tolist()]
        caller, seen = self.model.caller, None if self.model.provenance is None else self.model.provenance.signatures
        fields, objects = counts.tabulate(
            data.samples, map(self._record, data.samples.index), caller.healthy_class, seen
        )
        if data.corrections_path is not None:
            counts.apply_corrections(objects, fields, data.corrections, data.corrections_path, caller.subtype)
        fields = counts.count_objects(fields, objects, caller.is_thick)
        fields, controls = fields[~fields["is_control"]], fields[fields["is_control"]]
        false_alarms = FalseAlarms(controls[controls["used"]], caller.laboratories)
        sensitivity = sensitivity_from(caller.found, caller.infected)
        patients = diagnose_patients(fields, false_alarms, sensitivity, caller)
        table = counts.objects_table(objects, fields)
        patients["stages"] = self._subtypes(table, "stage", patients["patient"])
        patients["trained_on"] = patients["patient"].isin(self._trained_on(fields))
        if caller.is_thick:
            patients["species_counts"] = self._subtypes(table, "species", patients["patient"])
            patients["species"] = (
                patients["species_counts"].str.partition(":")[0].where(patients["result"] == DETECTED, "")
            )
        files.write(files.objects, table)
        listed = fields.rename(columns={"id": "field"})[_FIELD_COLUMNS].assign(
            picture=self._save_overlays(fields, files)
        )
        extras = extras_beside(pd.DataFrame(columns=[*patients, *listed]), data.grouping, fields.index)
        files.write(files.fields, listed.join(extras.columns))
        if len(controls):
            files.write(files.controls, controls.rename(columns={"id": "field"})[_FIELD_COLUMNS])
        extras = extras.by_patient(fields["patient"])
        files.write(files.patients, patients.join(extras.columns, on="patient"))
        files.write(files.suspects, self._save_suspects(fields, objects, table, files))
        scored = patients[~patients["trained_on"] & (patients["known_result"] != "")].set_index("patient")
        if metrics := score_patients(scored):
            files.write(files.metrics, {"test": metrics})
            extras.measure(files, scored, lambda own: {"n": len(own), **score_patients(own)}, list(metrics))
        elif extras.subgroups:
            data.caveats.append(
                "The subgroups are not scored, since no new patient has a known result in the manifest."
            )
        rates = false_alarms.slides["called"] / false_alarms.slides["places"]
        summary: DiagnosisSummary = {
            "model": self.model.title,
            "review_key": key_of(
                sorted(self._keys[row] for row in fields.index),
                fields["id"].tolist(),
                data.corrections.to_numpy().tolist(),
            ),
            "sensitivity": sensitivity.quantile(0.5),
            "is_thick": caller.is_thick,
            "controls": len(rates),
            "judged_by_validation": len(false_alarms.judged_by_validation),
            "false_alarms": rates.quantile([0, 0.5, 1]).tolist() if len(rates) else [],
            "caveats": self._caveats(patients, fields, controls) + _about_outliers(false_alarms),
            "hardware": describe_hardware(self.trainer),
        }
        files.write(files.summary, {**summary, **extras.names})

    def results(self) -> Results:
        return read_results(DiagnosisFiles(self.files.root))

    def describe_methods(self, course: Course) -> Methods:
        return describe_diagnosis(self.trainer, self.model, self.data, DiagnosisFiles(self.files.root), course)

    def _record(self, row: int) -> FieldRecord:
        """If another node's record does not show here yet, the photograph is read again."""
        records = FieldRecords(self.files.root)
        return records.load(self._keys[row]) or self.model.record_of(self.data.file(row), records)[1]

    def _subtypes(self, objects: pd.DataFrame, kind: str, patients: pd.Series) -> list[str]:
        """For a model that names them, how many of each patient's parasites it gave each stage or species."""
        if self.model.caller.subtype != kind:
            return [""] * len(patients)
        staged = objects[objects["infected"] & (objects["prediction"] != self.model.caller.healthy_class)]
        counted = {
            patient: "; ".join(f"{stage}: {count}" for stage, count in calls.value_counts().items())
            for patient, calls in staged.groupby("patient")["prediction"]
        }
        return [counted.get(patient, "") for patient in patients]

    def _trained_on(self, fields: pd.DataFrame) -> list[str]:
        """The patients whom the model knows, by their name, by any of their folders, or by a photograph."""
        photographed = set(fields["patient"][fields["is_known"]])
        names = fields.loc[fields["has_patient"], ["patient"]].drop_duplicates()
        if self.model.provenance is None or names.empty:
            return sorted(photographed)
        parts = pd.concat([names["patient"], names["patient"].str.split("/").explode()]).to_frame()
        return sorted(photographed.union(names["patient"][parts.index[self.model.provenance.saw_patient(parts)]]))

    def _caveats(self, patients: pd.DataFrame, fields: pd.DataFrame, controls: pd.DataFrame) -> list[str]:
        caveats = list(self.data.caveats)
        if self.model.classifier.card["synthetic"] and not self.data.synthetic:
            caveats.append("The model was trained on synthetic cells. Its calls say nothing about real patients.")
        if self.model.classifier.card.get("borrows_sensitivity"):
            caveats.append(
                "This model was validated without infected fields from its own laboratory. Its sensitivity there is "
                "assumed, so the parasitaemia and the limits of detection may be far off. Review the suspect cells."
            )
        if self.model.provenance is None or self.model.provenance.is_partial:
            caveats.append("This model is or was a shared checkpoint, and does not know all whom it was trained on.")
        for table, sentence in (
            (fields, "The model was trained or tuned on {}, so these results flatter it, and are not scored."),
            (controls, "The model was trained or tuned on the controls {}, so their false alarms may be too few."),
        ):
            if seen := self._trained_on(table):
                caveats.append(sentence.format(format_list(seen)))
        if len(unlike := patients["patient"][patients["unlike_training"]]):
            caveats.append(
                f"The cells of {format_list(unlike, 3)} are unlike the model's training data. Its sensitivity on "
                "them is unvalidated, so it may miss more than the limits of detection say."
            )
        if unknown := int((~fields["has_patient"]).sum()):
            caveats.append(
                f"No patient is known for {format_count(unknown, 'photograph')}, so each is reported by itself. "
                "To pool a patient's photographs, put them in a folder of their own, or give a manifest."
            )
        for table, noun in ((fields, "photograph"), (controls, "control photograph")):
            if len(aside := table[~table["used"]]):
                listed = format_list(
                    (f"{name} ({reason})" for name, reason in zip(aside["id"], aside["reason"], strict=True)), 5, "; "
                )
                caveats.append(f"Set aside, {len(aside):,} of {format_count(len(table), noun)}: {listed}.")
        return caveats

    def _save_overlays(self, fields: pd.DataFrame, files: DiagnosisFiles) -> list[str]:
        """Each field's picture, by its path within the run folder; none for an unreadable one."""
        names = []
        for row in fields.index:
            overlay = self._record(row).overlay
            names.append(f"pictures/field-{row + 1:05}.jpg" if len(overlay) else "")
            if names[-1]:
                files.write(files.root / names[-1], overlay.tobytes())
        return names

    def _save_suspects(
        self, fields: pd.DataFrame, objects: pd.DataFrame, table: pd.DataFrame, files: DiagnosisFiles
    ) -> pd.DataFrame:
        """The cells to review, with their pictures: the likeliest of those not yet judged, and all that were."""
        table = table.dropna(subset="probability").sort_values("probability", ascending=False, kind="stable")
        open_cells = table[table["review"] == ""]
        rank = open_cells.groupby("patient").cumcount()
        shown = open_cells[(rank < _FEWEST_SUSPECTS) | (open_cells["infected"] & (rank < _MOST_SUSPECTS))]
        suspects = pd.concat([shown, table[table["review"] != ""]]).assign(picture="")
        if suspects.empty:
            return suspects
        pictures = ReviewPictures(self.model.classifier)
        by_field = suspects.groupby("row")
        for row, cells in track(by_field, "Drawing the suspect cells", len(by_field)):
            record = self._record(row)
            for position, place in enumerate(record.suspects.tolist()):
                if (row, place) in cells.index:
                    name = suspects.loc[(row, place), "picture"] = f"pictures/cell-{row + 1:05}-{place + 1}.jpg"
                    close_up = Image.open(io.BytesIO(record.close_up(position)))
                    explained = self.model.suspected_class(record.crops[position])
                    files.write(files.root / name, pictures.draw(close_up, record.crops[position], explained))
        return suspects[(suspects["picture"] != "") | (suspects["review"] != "")]


def _about_outliers(false_alarms: FalseAlarms) -> list[str]:
    if not (outliers := false_alarms.outliers()):
        return []
    return [
        f"Far more cells were called infected in the controls {format_list(outliers)} than in the others, which raises "
        "every limit of detection. Check that they are free of malaria."
    ]
