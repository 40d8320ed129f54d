"""The methods paragraph of a model for whole fields, trained anew or adapted."""

from collections.abc import Callable, Mapping

import pandas as pd

from giemsa.datamodules.fields.annotated_fields import AnnotatedFields
from giemsa.datamodules.fields.annotations.meanings import INFECTED, UNINFECTED
from giemsa.datamodules.fields.sources import DRAWN_STAND_INS, Origin
from giemsa.errors import format_series
from giemsa.files import read_json
from giemsa.jobs import methods as shared
from giemsa.jobs.cells.methods import describe_network, with_explanations_and_software
from giemsa.jobs.fields.job import FieldsJob
from giemsa.jobs.methods import Procedure
from giemsa.lightning_modules.fields.field_model import FieldModel
from giemsa.report.methods import Methods
from giemsa.report.wording import format_count
from giemsa.runs.files import json_if_there


def describe_fields(
    job: FieldsJob,
    procedure: Procedure,
    counted: Callable[[pd.DataFrame], pd.DataFrame],
    unit: str,
    additions: Mapping[str, str],
) -> Methods:
    """The film's job says which of the samples are `counted` as a `unit`, and what it adds to each topic."""
    trainer, model, data, files = job.trainer, job.model, job.data, job.files
    summary, learns = read_json(files.summary), procedure.purpose.learns
    samples, drawn, remembered = (
        counted(data.samples[(data.samples["origin"] == origin) & (data.samples["label"].ne("") | (not learns))])
        for origin in (Origin.GIVEN, Origin.DRAWN, Origin.REMEMBERED)
    )
    are_drawn = bool(remembered["source"].eq(DRAWN_STAND_INS).any())
    topics = {
        "data": shared.describe_data(samples, unit, data, procedure),
        "source": "",
        "added": _describe_added(drawn["picture"].nunique(), len(remembered), unit, are_drawn) if learns else "",
        "presumed": _describe_presumed(data) if learns and data.presumed else "",
        **shared.describe_split(samples, unit, data, summary, procedure, model.provenance),
        "finder": " ".join([model.film.finder_sentence, *model.describe_scoring()]),
        **describe_network(trainer, model, data, files, procedure),
        **shared.describe_decision(summary["decision"], 2, procedure.decision if learns else None),
    }
    if learns:
        topics["optimiser"] += _describe_sampling(model)
        topics["threshold"] = job.threshold_rule.describe(model.decision, procedure.decision) or topics["threshold"]
    topics |= {name: f"{topics.get(name, '')} {sentence}".strip() for name, sentence in additions.items()}
    if metrics := json_if_there(files.metrics):
        if "test" not in metrics:
            topics["scored"] = "There was no test set: the metrics are those of the validation set."
        topics["intervals"] = job.describe_intervals(samples, unit, summary, metrics)
    return with_explanations_and_software(topics, trainer, data, files, procedure)


def _describe_added(drawn_fields: int, remembered: int, unit: str, are_drawn: bool) -> str:
    sentences = []
    if drawn_fields:
        fields = format_count(drawn_fields, "field")
        sentences.append(f"Cells of {fields} that giemsa drew were added to the training set, and were never scored.")
    if remembered:
        count = format_count(remembered, unit)
        kind = "drawn by giemsa" if are_drawn else "from the starting model's own data"
        sentences.append(f"Another {count} served to practise and check on; they were {kind}.")
    return " ".join(sentences)


def _describe_presumed(data: AnnotatedFields) -> str:
    reviewed = data.samples[data.samples["is_unjudged_source"] & (data.samples["split"] == "train")]
    pictures = format_count(reviewed["picture"].nunique() + data.unlabelled_cells()["picture"].nunique(), "photograph")
    return (
        f"In {pictures} without boxes, none of them of a held-out patient, the model's own scores gave training labels "
        f"to unjudged cells: {len(data.presumed[INFECTED]):,} infected and {len(data.presumed[UNINFECTED]):,} healthy."
    )


def _describe_sampling(model: FieldModel) -> str:
    text = " Each epoch oversampled the infected examples and the healthy ones that the model found most suspect."
    if model.label_noise:
        text += f" The loss allowed for {100 * model.label_noise:g}% of wrong labels."
    if model.learned_subtypes:
        text += f" A further output learned the {format_series(model.learned_subtypes)}."
    return text
