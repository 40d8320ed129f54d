"""The job of `diagnose`: it keeps each photograph's record, and writes the patients' results with their pictures."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import pandas as pd
from torch import Tensor

from giemsa.batches import Outputs
from giemsa.datamodules.fields.photographs import Photographs
from giemsa.diagnosis.counts import names_of
from giemsa.diagnosis.patients import score_patients
from giemsa.diagnosis.queue import make_queue
from giemsa.diagnosis.reader import Diagnosis, Reader
from giemsa.diagnosis.wording import about_survey, name_samples
from giemsa.evaluation.decision import DecisionSettings
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.records import FieldRecord, FieldRecords
from giemsa.inputs import Purpose
from giemsa.jobs.base import Job, Rows
from giemsa.jobs.diagnosis.batch import describe_desk
from giemsa.jobs.diagnosis.boxes import about_earlier_boxes, write_boxes
from giemsa.jobs.diagnosis.files import DiagnosisFiles, DiagnosisSummary
from giemsa.jobs.diagnosis.kept_verdicts import about_gone, gather_verdicts, keep_verdicts
from giemsa.jobs.diagnosis.methods import describe_diagnosis
from giemsa.jobs.diagnosis.pictures import draw_pictures
from giemsa.jobs.diagnosis.results import read_results
from giemsa.jobs.methods import Procedure
from giemsa.jobs.subgroups import Extras, extras_beside
from giemsa.lightning_modules.fields.field_reader import FieldReader
from giemsa.report.methods import Methods
from giemsa.report.results import Results
from giemsa.runtime.cache import key_of
from giemsa.runtime.ranks import describe_hardware, device_of
from giemsa.runtime.threads import spare_threads

_FIELD_COLUMNS = ["red_cells", "white_cells", "infected", "used", "reason"]
# So many of each patient's suspects get a picture of their own, with a map; and more if they are called.
_FEWEST_EXPLAINED, _MOST_EXPLAINED = 3, 24


class DiagnosisJob(Job[FieldReader, Photographs]):
    files_class = DiagnosisFiles
    files: DiagnosisFiles

    @contextmanager
    def replacing_results(self) -> Iterator[None]:
        verdicts = gather_verdicts(self.files, self.data)
        yield
        keep_verdicts(self.files, *verdicts)

    def rows(self, samples: Tensor, outputs: Outputs) -> dict[str, Rows]:
        """Each rank keeps its new records at once, so that a run that is stopped goes on from there."""
        for record in outputs["records"][outputs["is_new"] & (samples >= 0).numpy()]:
            FieldRecords(self.files.root).save(record)
        return {"records": Rows(samples, outputs["records"])}

    def evaluate(self, rows: Mapping[str, Rows], purpose: Purpose, settings: DecisionSettings) -> None:
        files, data, reader, records = self.files, self.data, Reader(self.model.classifier), rows["records"].values
        FieldRecords(files.root).keep_only({record.key for record in records})
        verdicts, gone = gather_verdicts(files, data)
        keep_verdicts(files, verdicts, gone)
        diagnosis = reader.diagnose_records(data.samples, records, verdicts, data.synthetic)
        shown = {row: records[row] for row in diagnosis.fields.index}
        suspects = _choose_suspects(diagnosis, shown, reader.point)
        explained, threads = suspects.index[suspects.pop("is_explained")], spare_threads(device_of(self.trainer))
        of_fields, of_suspects = draw_pictures(reader, data, shown, explained, files, threads)
        files.write(files.objects, diagnosis.objects)
        files.write(files.suspects, suspects.assign(picture=pd.Series(of_suspects, explained, str)))
        files.write(files.desk, describe_desk(shown.values(), verdicts, reader.model.mark))
        if len(diagnosis.controls):
            files.write(files.controls, _listed(diagnosis.controls))
        fields = _listed(diagnosis.fields).assign(picture=of_fields)
        extras = extras_beside(pd.DataFrame(columns=[*diagnosis.patients, *fields]), data.grouping, fields.index)
        files.write(files.fields, fields.join(extras.columns))
        extras = extras.by_patient(name_samples(fields))
        patients = diagnosis.patients.set_axis(name_samples(diagnosis.patients)).join(extras.columns)
        files.write(files.patients, patients)
        if data.boxes is not None:
            write_boxes(files, data, diagnosis, shown)
        caveats = self._score(diagnosis, extras) + about_earlier_boxes(files, shown.values())
        summary: DiagnosisSummary = {
            "model": self.model.title,
            "batch": _name_batch(data.locate()[0]),
            "date": date.today().isoformat(),
            "about_the_review": about_survey(diagnosis.survey),
            "controls": len(shares := diagnosis.control_shares),
            "from_known_laboratories": diagnosis.from_known_laboratories,
            "false_alarms": shares.quantile([0, 0.5, 1]).tolist() if len(shares) else [],
            "caveats": data.caveats + caveats + about_gone(gone) + diagnosis.caveats,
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


def _choose_suspects(diagnosis: Diagnosis, records: Mapping[int, FieldRecord], point: OperatingPoint) -> pd.DataFrame:
    """The queue, and then the cells that were judged."""
    table, patients = diagnosis.objects, diagnosis.patients
    objects = diagnosis.scores.assign(name=name_samples(table)).loc[table.index]
    # The same photographs give the same survey.
    seed = int(key_of(sorted(record.key for record in records.values())), 16)
    if (doubtful := diagnosis.survey.doubtful) is None:
        doubtful = float(point.strengths(point.decision.threshold))
    queue = make_queue(objects, patients["result"].set_axis(name_samples(patients)), doubtful, seed)
    turn = queue.groupby("name")["log_odds"].rank(method="first", ascending=False)
    is_explained = (turn <= _FEWEST_EXPLAINED) | ((queue["settles"] | queue["called"]) & (turn <= _MOST_EXPLAINED))
    queue = queue[["chosen", "chance", "settles", "rank"]].assign(is_explained=is_explained)
    judged = table[table["review"] != ""].assign(chosen="", settles=False, rank=-1, is_explained=False)
    return pd.concat([table.loc[queue.index].assign(**{name: queue[name].array for name in queue}), judged])


def _name_batch(path: Path) -> str:
    """A manifest's own name seldom tells batches apart."""
    path = path.resolve()
    return path.name if path.is_dir() else f"{path.parent.name}/{path.name}"


def _listed(fields: pd.DataFrame) -> pd.DataFrame:
    return names_of(fields).join(fields[_FIELD_COLUMNS])
