"""The methods paragraph of `diagnose`."""

import pandas as pd
from lightning import Trainer

from giemsa.datamodules.fields.photographs import Photographs
from giemsa.evaluation.parasitaemia import POWER, RED_CELLS_A_MICROLITRE, TAIL, WHITE_CELLS_A_MICROLITRE
from giemsa.files import read_csv, read_json
from giemsa.jobs.cells.methods import name_network
from giemsa.jobs.diagnosis.counts import CONFIRMED, REJECTED
from giemsa.jobs.diagnosis.results import DiagnosisFiles, DiagnosisSummary
from giemsa.jobs.methods import Course, describe_computing
from giemsa.lightning_modules.fields.field_reader import FieldReader
from giemsa.report.methods import Methods, installed_versions
from giemsa.report.wording import format_count, format_series
from giemsa.runs.files import read_own_columns


def describe_diagnosis(
    trainer: Trainer, model: FieldReader, data: Photographs, files: DiagnosisFiles, course: Course
) -> Methods:
    summary: DiagnosisSummary = read_json(files.summary)
    patients, is_thick = read_own_columns(files, files.patients), model.caller.is_thick
    finder = "It called the red cells that giemsa's cell finder found."
    if is_thick:
        finder = "A finder that was trained with it proposed the parasites and found the white cells."
    cells = f"{WHITE_CELLS_A_MICROLITRE:,} white" if is_thick else f"{RED_CELLS_A_MICROLITRE:,} red"
    is_binary = len(model.classifier.classes) == 2
    threshold = f", at a threshold of {model.caller.decision.threshold:.3g}" * is_binary
    topics = {
        "data": _describe_photographs(patients, data.synthetic, is_thick),
        "model": f"The classifier was {name_network(model.classifier)}, trained in an earlier run and used unchanged"
        f"{threshold}. {finder}",
        "controls": _describe_false_alarms(summary),
        "review": _describe_review(read_csv(files.suspects)),
        "density": f"Densities assume {cells} cells a microlitre, unless the patient's own count was given.",
        "scores": _describe_scores(patients) if files.metrics.exists() else "",
        **describe_computing(trainer, data, course),
    }
    return Methods(topics, installed_versions("torch", "lightning", "timm", "scipy"))


def _describe_photographs(patients: pd.DataFrame, is_synthetic: bool, is_thick: bool) -> str:
    used, aside = (int(patients[name].sum()) for name in ("fields", "fields_set_aside"))
    photographs = format_count(used + aside, "synthetic " * is_synthetic + "photograph")
    counted = format_count(int(patients["white_cells" if is_thick else "red_cells"].sum()), "cell")
    return (
        f"The data were {photographs} of {'thick' if is_thick else 'thin'} smears, reported as "
        f"{format_count(len(patients), 'patient')}. {f'Quality checks set {aside:,} aside. ' * bool(aside)}"
        f"In the {used:,} that were read, {counted.replace(' ', ' white ' if is_thick else ' red ')} were counted."
    )


def _describe_false_alarms(summary: DiagnosisSummary) -> str:
    judged = summary.get("judged_by_validation")
    sources = [f"{format_count(summary['controls'], 'healthy control')}"] * bool(summary["controls"])
    sources += [f"the model's validation patients (for {format_count(judged or 0, 'patient')})"] * bool(judged)
    sensitivity = f"the sensitivity on validation cells ({summary['sensitivity']:.1%})"
    if not sources:
        return (
            "No false-alarm rate was known for this laboratory, so malaria was reported as detected only where a "
            f"review confirmed a parasite. Limits of detection and intervals allow for {sensitivity}."
        )
    return (
        f"The false-alarm rate and its spread between slides were estimated from {format_series(sources)}. Malaria was "
        f"reported as detected where false alarms alone would give the count with a probability below {TAIL:.1%}, or "
        f"a review confirmed a parasite. Counts were corrected for false alarms and {sensitivity} [@rogan_gladen]. "
        f"Their {1 - 2 * TAIL:.0%} intervals invert a binomial test that averages over both rates, and the limit of "
        f"detection is the infection that would be detected {POWER:.0%} of the time."
    )


def _describe_review(suspects: pd.DataFrame) -> str:
    confirmed, rejected = (int((suspects["review"] == verdict).sum()) for verdict in (CONFIRMED, REJECTED))
    if not confirmed + rejected:
        return "No call was reviewed."
    return f"A review confirmed {format_count(confirmed, 'suspect cell')} and rejected {rejected:,}."


def _describe_scores(patients: pd.DataFrame) -> str:
    scored = int(((patients["known_result"] != "") & ~patients["trained_on"]).sum())
    return (
        f"Results were compared with the known ones of {format_count(scored, 'patient')} on whom the model was not "
        "known to be trained, with Wilson intervals [@wilson]. An inconclusive result counted as wrong."
    )
