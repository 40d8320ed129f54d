"""The methods paragraph of `diagnose`."""

import pandas as pd
from lightning import Trainer

from giemsa.datamodules.fields.photographs import Photographs
from giemsa.diagnosis.counts import CONFIRMED, REJECTED
from giemsa.errors import format_series
from giemsa.evaluation.parasitaemia import POWER, TAIL
from giemsa.fields.film import Film
from giemsa.files import read_csv, read_json
from giemsa.jobs.cells.methods import name_network
from giemsa.jobs.diagnosis.results import DiagnosisFiles, DiagnosisSummary
from giemsa.jobs.methods import name_hardware
from giemsa.lightning_modules.images.model import ImageModel
from giemsa.report.methods import Methods, installed_versions
from giemsa.report.wording import format_count
from giemsa.runs.files import read_own_columns


def describe_diagnosis(trainer: Trainer, model: ImageModel, data: Photographs, files: DiagnosisFiles) -> Methods:
    summary: DiagnosisSummary = read_json(files.summary)
    patients, film = read_own_columns(files, files.patients), model.field_scorer().film
    cells = f"{film.denominator_a_microlitre:,} {film.denominator.replace('_', ' ')}"
    threshold = f", at a threshold of {model.operating_point.decision.threshold:.3g}" if len(model.classes) == 2 else ""
    topics = {
        "data": _describe_photographs(patients, data.synthetic, film),
        "model": f"The classifier was {name_network(model)}, trained in an earlier run and used unchanged{threshold}. "
        + " ".join([film.finder_sentence, *model.describe_scoring()]),
        "controls": _describe_false_alarms(summary),
        "review": _describe_review(read_csv(files.suspects)),
        "density": f"Densities assume {cells} a microlitre, unless the patient's own count was given.",
        "scores": _describe_scores(patients) if files.metrics.exists() else "",
        "hardware": name_hardware(trainer),
    }
    return Methods(topics, installed_versions("torch", "lightning", "timm", "scipy"))


def _describe_photographs(patients: pd.DataFrame, is_synthetic: bool, film: Film) -> str:
    used, aside = (int(patients[name].sum()) for name in ("fields", "fields_set_aside"))
    photographs = format_count(used + aside, "synthetic photograph" if is_synthetic else "photograph")
    counted = format_count(int(patients[film.denominator].sum()), film.denominator.replace("_cells", " cell"))
    checks = f"Quality checks set {aside:,} aside. " if aside else ""
    return (
        f"The data were {photographs} of {film.name} smears, reported as {format_count(len(patients), 'patient')}. "
        f"{checks}In the {used:,} that were read, {counted} were counted."
    )


def _describe_false_alarms(summary: DiagnosisSummary) -> str:
    sources = [format_count(summary["controls"], "healthy control")] if summary["controls"] else []
    if judged := summary["judged_by_validation"]:
        sources.append(f"the model's validation patients (for {format_count(judged, 'patient')})")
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
