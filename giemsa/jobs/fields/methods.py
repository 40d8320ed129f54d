"""The methods paragraph of a model for whole fields, of thin or thick smears, trained anew or adapted."""

from dataclasses import replace

import pandas as pd
from lightning import Trainer

from giemsa.datamodules.fields.annotated_fields import AnnotatedFields
from giemsa.datamodules.fields.drawn_source import DRAWN
from giemsa.datamodules.fields.memory import EARLIER
from giemsa.files import read_json
from giemsa.jobs import methods as shared
from giemsa.jobs.cells.methods import describe_augmentation, describe_network, with_explanations_and_software
from giemsa.jobs.methods import Course
from giemsa.lightning_modules.fields.field_classifier import FieldClassifier
from giemsa.lightning_modules.fields.muon import ConvolutionMuon
from giemsa.report.methods import Methods
from giemsa.report.wording import format_count, format_series
from giemsa.runs.files import RunFiles, json_if_there

_THIN = (
    "Red cells were found by giemsa's cell finder, which was trained on drawn fields, and were cut out in a standard "
    "stain. A labelled infected cell that the finder missed counted as missed."
)
_THICK = (
    "A convolutional finder, trained together with the classifier, proposed parasites and white cells in each field, "
    "and the classifier judged the proposed parasites. A parasite counted as found if a called centre lay in its box."
)


def describe_fields(
    trainer: Trainer, model: FieldClassifier, data: AnnotatedFields, files: RunFiles, course: Course
) -> Methods:
    summary, is_thick, learns = read_json(files.summary), model.inputs.is_thick, course.purpose.learns
    samples, unit = data.samples[~data.samples["source"].isin([DRAWN, EARLIER])], "cell"
    if is_thick:
        # Its samples are places to learn from, and it is scored on whole fields.
        samples, unit = samples.drop_duplicates("picture").assign(label=""), "thick-smear field"
    has_muon = learns and isinstance(trainer.optimizers[0], ConvolutionMuon)
    topics = {
        "data": shared.describe_data(samples, unit, data, course),
        "source": _describe_sources(shared.used_samples(samples, data, course), data, is_thick, learns),
        **shared.describe_split(samples, unit, data, summary, course, model.provenance),
        "finder": _THICK if is_thick else _THIN,
        **describe_network(trainer, model, data, files, course, (model.lr or model.default_lr) * has_muon),
        **shared.describe_decision(summary["decision"], 2, course.decision if learns else None),
    }
    if learns:
        # Its augmenter borrows that setting to mottle the stain.
        topics["augmentation"] = describe_augmentation(replace(model.augmenter.settings, shading=0))
        topics["optimiser"] += _describe_sampling(model, is_thick)
        topics |= _describe_fitting(model, course, topics, is_thick)
    if metrics := json_if_there(files.metrics):
        topics["scored"] = "There was no test set: the metrics are those of the validation set." * (
            "test" not in metrics
        )
        has_fields = samples["field"].ne("")
        if not is_thick and has_fields.any() and not has_fields.all():
            topics["cut-outs"] = "Cut-outs counted in the metrics only for a class that the whole fields nearly lacked."
        topics["intervals"] = shared.describe_intervals(samples, unit, summary, metrics)
    return with_explanations_and_software(topics, trainer, data, files, course)


def _describe_sources(samples: pd.DataFrame, data: AnnotatedFields, is_thick: bool, learns: bool) -> str:
    sentences = []
    if not is_thick:
        in_fields = samples[samples["field"] != ""]
        kinds = {"whole field": in_fields["picture"].nunique(), "cut-out image": len(samples) - len(in_fields)}
        listed = format_series(format_count(count, kind) for kind, count in kinds.items() if count)
        sentences.append(f"They came from {listed}, in {format_count(samples['source'].nunique(), 'data set')}.")
    drawn, earlier = (data.samples[data.samples["source"] == name] for name in (DRAWN, EARLIER))
    if learns and len(drawn):
        fields = format_count(drawn["picture"].nunique(), "field")
        sentences.append(f"Cells of {fields} that giemsa drew were added to the training set, and were never scored.")
    if learns and len(earlier):
        count = format_count(*((earlier["picture"].nunique(), "field") if is_thick else (len(earlier), "cell")))
        sentences.append(f"Another {count} from the starting model's own data served to practise and check on.")
    return " ".join(sentences)


def _describe_sampling(model: FieldClassifier, is_thick: bool) -> str:
    text = " Each epoch oversampled the infected examples and the healthy ones that the model found most suspect."
    if not is_thick:
        text += " Some training cells of either class were grafted onto other healthy cells."
    if model.label_noise:
        text += f" The loss allowed for {100 * model.label_noise:g}% of wrong labels."
    if subtypes := [kind for kind, known in model.subtypes.items() if known]:
        text += f" A further output learned the {format_series(subtypes)}."
    return text


def _describe_fitting(model: FieldClassifier, course: Course, topics: dict[str, str], is_thick: bool) -> dict[str, str]:
    """Where the decision is fitted otherwise than a classifier's."""
    settings, value = course.decision, f"The decision threshold was {model.decision.threshold:.3g}"
    is_free = settings.target_sensitivity is None
    if is_thick:
        if is_free and settings.threshold in (0.5, "balanced"):
            return {"threshold": f"{value}, at which as many validation parasites were called as were boxed."}
        return {}
    fitted = {"shortcut": "A small screening network spared the classifier plainly healthy cells, also in scoring."}
    if model.decision.calibrated:
        share = f"{100 * model.prevalence:g}%"
        fitted["calibration"] = f"{topics['calibration']} They were shifted to hold for {share} of infected red cells."
    if is_free and model.least_sensitivity:
        start = "that of Youden's index [@youden]" if settings.threshold == "balanced" else settings.threshold
        fitted["threshold"] = (
            f"{value}: the lower of {start} and one meant to find {100 * model.least_sensitivity:g}% of the infected "
            "validation cells."
        )
    return fitted
