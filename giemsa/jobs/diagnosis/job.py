"""The job of `diagnose`: it keeps each photograph's record, and writes the patients' results with their pictures."""

from collections.abc import Mapping

import pandas as pd
from torch import Tensor

from giemsa.batches import Outputs
from giemsa.datamodules.fields.photographs import Photographs
from giemsa.diagnosis.counts import names_of
from giemsa.diagnosis.patients import score_patients
from giemsa.diagnosis.reader import Diagnosis, Reader
from giemsa.diagnosis.wording import name_samples
from giemsa.evaluation.decision import DecisionSettings
from giemsa.fields.records import FieldRecords
from giemsa.inputs import Purpose
from giemsa.jobs.base import Job, Rows
from giemsa.jobs.diagnosis.methods import describe_diagnosis
from giemsa.jobs.diagnosis.pictures import choose_suspects, draw_pictures
from giemsa.jobs.diagnosis.results import DiagnosisFiles, DiagnosisSummary, read_results
from giemsa.jobs.methods import Procedure
from giemsa.jobs.subgroups import Extras, extras_beside
from giemsa.lightning_modules.fields.field_reader import FieldReader
from giemsa.report.methods import Methods
from giemsa.report.results import Results
from giemsa.runtime.cache import key_of
from giemsa.runtime.ranks import describe_hardware, device_of
from giemsa.runtime.threads import spare_threads

_FIELD_COLUMNS = ["red_cells", "white_cells", "infected", "used", "reason"]


class DiagnosisJob(Job[FieldReader, Photographs]):
    files_class = DiagnosisFiles
    files: DiagnosisFiles

    def rows(self, samples: Tensor, outputs: Outputs) -> dict[str, Rows]:
        """Each rank keeps its new records at once, so that a run that is stopped goes on from there."""
        for record in outputs["records"][outputs["is_new"] & (samples >= 0).numpy()]:
            FieldRecords(self.files.root).save(record)
        return {"records": Rows(samples, outputs["records"])}

    def evaluate(self, rows: Mapping[str, Rows], purpose: Purpose, settings: DecisionSettings) -> None:
        files, data, reader, records = self.files, self.data, Reader(self.model.classifier), rows["records"].values
        FieldRecords(files.root).keep_only({record.key for record in records})
        diagnosis = reader.diagnose_records(data.samples, records, data.corrections, data.synthetic)
        suspects, threads = (
            choose_suspects(diagnosis.objects, diagnosis.log_odds, diagnosis.patients),
            spare_threads(device_of(self.trainer)),
        )
        shown = {row: records[row] for row in diagnosis.fields.index}
        of_fields, of_suspects = draw_pictures(reader, data, shown, suspects.index, files, threads)
        files.write(files.objects, diagnosis.objects)
        files.write(files.suspects, suspects.assign(picture=of_suspects))
        if len(diagnosis.controls):
            files.write(files.controls, _listed(diagnosis.controls))
        fields = _listed(diagnosis.fields).assign(picture=of_fields)
        extras = extras_beside(pd.DataFrame(columns=[*diagnosis.patients, *fields]), data.grouping, fields.index)
        files.write(files.fields, fields.join(extras.columns))
        extras = extras.by_patient(name_samples(fields))
        patients = diagnosis.patients.set_axis(name_samples(diagnosis.patients)).join(extras.columns)
        files.write(files.patients, patients)
        caveats = self._score(diagnosis, extras)
        marks = [] if data.corrections is None else data.corrections.marks.to_numpy().tolist()
        summary: DiagnosisSummary = {
            "model": self.model.title,
            "review_key": key_of(sorted(records[row].key for row in fields.index), fields["field"].tolist(), marks),
            "controls": len(shares := diagnosis.control_shares),
            "from_known_laboratories": diagnosis.from_known_laboratories,
            "false_alarms": shares.quantile([0, 0.5, 1]).tolist() if len(shares) else [],
            "caveats": data.caveats + caveats + diagnosis.caveats,
            "hardware": describe_hardware(self.trainer),
        }
        files.write(files.summary, {**summary, **extras.names})

    def results(self) -> Results:
        return read_results(self.files, self.model.classifier.field_scorer().film)

    def describe_methods(self, procedure: Procedure) -> Methods:
        return describe_diagnosis(self.trainer, self.model.classifier, self.data, self.files)

    def _score(self, diagnosis: Diagnosis, extras: Extras) -> list[str]:
        """Write the scores of the new patients whose result is known. Returns a caveat if subgroups go without."""
        patients = diagnosis.patients.set_axis(name_samples(diagnosis.patients))
        scored = patients[~patients["trained_on"] & (patients["known_result"] != "")]
        if metrics := score_patients(scored):
            self.files.write(self.files.metrics, {"test": metrics})
            extras.measure(self.files, scored, lambda own: {"n": len(own), **score_patients(own)}, list(metrics))
        elif extras.subgroups:
            return ["The subgroups are not scored, since no new patient has a known result in the manifest."]
        return []


def _listed(fields: pd.DataFrame) -> pd.DataFrame:
    return names_of(fields).join(fields[_FIELD_COLUMNS])
