"""Explaining the clinical models, in the table's own names and units."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from giemsa.datamodules import ClinicalTable
from giemsa.errors import UserError, format_list
from giemsa.evaluation.clinical_value import contrasted_classes
from giemsa.evaluation.predictions import indices_of
from giemsa.explain import tables
from giemsa.explain.cases import choose_cases
from giemsa.explain.settings import TableExplanationSettings
from giemsa.jobs.clinical import plots
from giemsa.lightning_modules import ClinicalEnsembles
from giemsa.lightning_modules.tables.models import TITLES
from giemsa.report.style import save_all
from giemsa.runs.files import RunFiles
from giemsa.runtime.console import say, track

DEFAULT_SAMPLES = 100
DEFAULT_PATIENTS = 4
_PERMUTED_ROWS = 5000


def check_settings(settings: TableExplanationSettings, data: ClinicalTable) -> None:
    held_out = data.samples[~data.samples["split"].isin(["train", "val"])]
    if unknown := [name for name in settings.patients if not _named(held_out, [name]).any()]:
        raise UserError(
            f"--explanations.patients names {format_list(unknown)}, who are not among the rows to score. "
            "To explain any row, use giemsa explain with --data.path."
        )


def explain_table(
    model: ClinicalEnsembles,
    data: ClinicalTable,
    files: RunFiles,
    predictions: pd.DataFrame,
    settings: TableExplanationSettings,
) -> None:
    """`predictions` is indexed by row of the samples table."""
    importance = pd.DataFrame({"feature": [column.name for column in model.columns]})
    shuffled = predictions.sample(frac=1, random_state=data.seed)
    labelled = shuffled[shuffled["label"].isin(model.classes)].head(_PERMUTED_ROWS)
    if labelled["label"].nunique() > 1:
        labels = indices_of(labelled["label"], model.classes)
        losses = tables.permutation_importance(
            model.calibrated_probabilities, data.values[labelled.index], labels, data.seed
        )
        importance["permutation_mean"], importance["permutation_sd"] = losses.mean(axis=1), losses.std(axis=1)
        save_all(files, files.explanations, {"permutation": plots.permutation(model.columns, losses)})
    if model.background is None:
        say("SHAP and LIME are left out: a shared checkpoint holds no training rows for their background.")
    else:
        if settings.patients:
            predictions = predictions[_named(predictions, settings.patients)]
            count = len(predictions)
        else:
            count = min(DEFAULT_PATIENTS, settings.samples or DEFAULT_PATIENTS)
        cases = choose_cases(predictions, model.classes, count, data.seed)
        rows = shuffled.index[: settings.samples or DEFAULT_SAMPLES]
        importance = importance.assign(**_explain_models(files, model, data, rows))
        importance["lime_mean_abs"] = _explain_patients(files, model, data, cases)
    files.write(files.importance, importance)


def _named(samples: pd.DataFrame, names: list[str]) -> pd.Series:
    column = "patient" if samples["patient"].ne("").any() else "id"
    return samples[column].str.casefold().isin([name.casefold() for name in names])


def explained_class(classes: Sequence[str], call: str) -> int:
    """A patient's explanation is of the positive class of two, and otherwise of the class that was called."""
    return 1 if len(classes) == 2 else classes.index(call)


def _explain_models(
    files: RunFiles, model: ClinicalEnsembles, data: ClinicalTable, rows: pd.Index
) -> dict[str, np.ndarray]:
    assert model.background is not None
    values, classes = data.values[rows], model.classes
    headers = [f"shap_{column.name}" for column in model.columns]
    scored, importance = contrasted_classes(classes), {}
    for name in track(model.search, "Explaining", len(model.search)):
        # The winner's are the probabilities in predictions.csv; the others' are those in the comparison.
        is_winner = name == model.winner
        predict = model.calibrated_probabilities if is_winner else partial(model.probabilities, name=name)
        base, shares = tables.shap_values(predict, values, model.background.numpy(), data.seed)
        ids, probabilities = data.samples["id"][rows].to_numpy(), predict(values)
        table = pd.concat(
            pd.DataFrame(
                {"id": ids, "class": classes[index], "probability": probabilities[:, index], "base_value": base[index]}
                | dict(zip(headers, shares[..., index].T, strict=True))
            )
            for index in scored
        )
        files.write(files.explanations / f"shap-{name}.csv", table.drop(columns="class") if len(scored) == 1 else table)
        importance[f"shap_{name}"] = np.abs(shares[..., scored]).mean(axis=(0, 2))
        stem = f"shap-{'winner' if is_winner else name}"
        if len(classes) == 2:
            figures = {stem: plots.shap_overview(model.columns, values, shares[..., 1], TITLES[name])}
        else:
            figures = {stem: plots.shap_by_class(model.columns, shares, classes, TITLES[name])}
            for index in scored if is_winner else ():
                overview = plots.shap_overview(model.columns, values, shares[..., index], classes[index])
                figures[f"shap-class-{index + 1:02}"] = overview
        save_all(files, files.explanations, figures)
    return importance


def _explain_patients(
    files: RunFiles, model: ClinicalEnsembles, data: ClinicalTable, cases: pd.DataFrame
) -> np.ndarray:
    assert model.background is not None
    background, predict = model.background.numpy(), model.calibrated_probabilities
    records = []
    for row, case in cases.iterrows():
        values, target = data.values[row], explained_class(model.classes, case["prediction"])
        base, shares = tables.shap_values(predict, values[None], background, data.seed, tables.SHAP_EVALUATIONS_ALONE)
        shap = shares[0, :, target]
        weights, fit = tables.lime_weights(predict, values, background, model.columns, target, data.seed)
        facts = [f"{column.name} = {column.reads(value)}" for column, value in zip(model.columns, values, strict=True)]
        save_all(files, files.explanations, {case["case"]: plots.patient(facts, base[target], shap, weights, fit)})
        records.append(
            pd.DataFrame({"case": case["case"], "feature": facts, "shap": shap, "lime": weights, "lime_fit": fit})
        )
    files.write(files.cases, cases[["case", "id", "patient", "label", "prediction", "confidence", "outcome"]])
    files.write(files.explanations / "patients.csv", pd.concat(records))
    return np.mean([record["lime"].abs() for record in records], axis=0)
