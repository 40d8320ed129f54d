"""The methods paragraph of `diagnose`."""

import pandas as pd
from lightning import Trainer

from giemsa.datamodules.fields.photographs import Photographs
from giemsa.diagnosis.counts import CONFIRMED, REJECTED
from giemsa.diagnosis.evidence import CONVINCING, INTERVAL, SUSPICIOUS
from giemsa.diagnosis.limits import POWER
from giemsa.diagnosis.result import RULED_OUT
from giemsa.fields.film import Film
from giemsa.files import read_csv, read_json
from giemsa.jobs.cells.methods import name_network
from giemsa.jobs.diagnosis.files import DiagnosisFiles, DiagnosisSummary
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
        "controls": _describe_evidence(summary),
        "review": " ".join([_describe_review(read_csv(files.suspects)), *summary["about_the_review"]]),
        "density": f"Densities assume {cells} a microlitre, unless the patient's own count was given.",
        "scores": _describe_scores(patients) if files.metrics.exists() else "",
        "hardware": name_hardware(trainer),
    }
    return Methods(topics, installed_versions("torch", "lightning", "timm", "scipy"))


def _describe_photographs(patients: pd.DataFrame, is_synthetic: bool, film: Film) -> str:
    used, aside = (int(patients[name].sum()) for name in ("fields", "fields_set_aside"))
    photographs = format_count(used + aside, "synthetic photograph" if is_synthetic else "photograph")
    counted = format_count(int(patients[film.denominator].sum()), film.denominator.replace("_cells", " cell"))
    people = format_count(patients["patient"].nunique(), "patient")
    checks = f"Quality checks set {aside:,} aside. " if aside else ""
    return (
        f"The data were {photographs} of {film.name} smears, reported as {people}. "
        f"{checks}In the {used:,} that were read, {counted} were counted."
    )


def _describe_evidence(summary: DiagnosisSummary) -> str:
    controls = f" and {format_count(summary['controls'], 'healthy control')}" if summary["controls"] else ""
    return (
        "Each slide's scores were modelled as a mixture of healthy objects and parasites. What healthy slides look "
        f"like was estimated from the model's validation data{controls}, allowing for variation between slides and "
        "laboratories, and the parasites' expected scores were lowered for a lack of sharpness, resolution, colour or "
        f"exposure. Malaria was reported as detected where some parasitaemia was {CONVINCING} times as likely as none, "
        f"and still {SUSPICIOUS} times without the most suspect field, or where a review confirmed a parasite. It was "
        f"reported as not detected where no parasitaemia was {SUSPICIOUS} times as likely as none, and the limit of "
        f"detection was {RULED_OUT:.0%} or less. That limit is the infection that was found in {POWER:.0%} of "
        f"simulated copies. Intervals hold every parasitaemia with "
        f"at least {1 / INTERVAL:.0%} of the highest likelihood."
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
