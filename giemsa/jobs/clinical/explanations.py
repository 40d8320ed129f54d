"""Explaining the clinical models, in the table's own names and units."""

from functools import partial

import numpy as np
import pandas as pd

from giemsa.datamodules import ClinicalTable
from giemsa.errors import UserError, format_list
from giemsa.explain import tables
from giemsa.explain.cases import choose_cases
from giemsa.explain.settings import TableExplanationSettings
from giemsa.lightning_modules import ClinicalEnsembles
from giemsa.lightning_modules.tables.models import TITLES, ModelName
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
            "To explain any "
            "row, use giemsa explain with --data.path."
        )


def explain_table(
    model: ClinicalEnsembles,
    data: ClinicalTable,
    files: RunFiles,
    predictions: pd.DataFrame,
    settings: TableExplanationSettings,
) -> None:
    """`predictions` is indexed by row of the samples table."""
    from giemsa.jobs.clinical import plots
    from giemsa.report import style

    importance = pd.DataFrame({"feature": [column.name for column in model.columns]})
    shuffled = predictions.sample(frac=1, random_state=data.seed)
    labelled = shuffled[shuffled["label"] != ""].head(_PERMUTED_ROWS)
    if labelled["label"].nunique() == 2:
        positive = (labelled["label"] == model.classes[1]).to_numpy()
        losses = tables.permutation_importance(
            partial(_probability, model, model.winner), data.values[labelled.index], positive, data.seed
        )
        importance["permutation_mean"], importance["permutation_sd"] = losses.mean(axis=1), losses.std(axis=1)
        files.write(files.explanations / "permutation.png", style.to_png(plots.permutation(model.columns, losses)))
    if model.background is None:
        say("SHAP and LIME are left out: a shared checkpoint holds no training rows for their background.")
    else:
        if settings.patients:
            named = predictions[_named(predictions, settings.patients)]
            cases = choose_cases(named, model.classes, len(named), data.seed)
        else:
            cases = choose_cases(
                predictions, model.classes, min(DEFAULT_PATIENTS, settings.samples or DEFAULT_PATIENTS), data.seed
            )
        rows = shuffled.index[: settings.samples or DEFAULT_SAMPLES]
        importance = importance.assign(**_explain_models(files, model, data, rows))
        importance["lime_mean_abs"] = _explain_patients(files, model, data, cases)
    files.write(files.importance, importance)


def _probability(model: ClinicalEnsembles, name: ModelName | None, values: np.ndarray) -> np.ndarray:
    return (model.calibrated_probabilities(values) if name == model.winner else model.probabilities(values, name))[:, 1]


def _named(samples: pd.DataFrame, names: list[str]) -> pd.Series:
    column = "patient" if samples["patient"].ne("").any() else "id"
    return samples[column].str.casefold().isin([name.casefold() for name in names])


def _explain_models(
    files: RunFiles, model: ClinicalEnsembles, data: ClinicalTable, rows: pd.Index
) -> dict[str, np.ndarray]:
    from giemsa.jobs.clinical import plots
    from giemsa.report import style

    assert model.background is not None
    values, names = data.values[rows], [column.name for column in model.columns]
    contributions = {}
    for name in track(model.search, "Explaining", len(model.search)):
        # The winner's is the probability in predictions.csv; the others' are those in the comparison.
        probability = partial(_probability, model, name)
        base, contributions[name] = tables.shap_values(probability, values, model.background.numpy(), data.seed)
        table = pd.DataFrame(
            {"id": data.samples["id"][rows].to_numpy(), "probability": probability(values), "base_value": base}
        )
        shares = pd.DataFrame(contributions[name], columns=[f"shap_{feature}" for feature in names])
        files.write(files.explanations / f"shap-{name}.csv", pd.concat([table, shares], axis=1))
        figure = plots.shap_overview(model.columns, values, contributions[name], TITLES[name])
        files.write(files.explanations / f"shap-{'winner' if name == model.winner else name}.png", style.to_png(figure))
    return {f"shap_{name}": np.abs(shares).mean(axis=0) for name, shares in contributions.items()}


def _explain_patients(
    files: RunFiles, model: ClinicalEnsembles, data: ClinicalTable, cases: pd.DataFrame
) -> np.ndarray:
    from giemsa.jobs.clinical import plots
    from giemsa.report import style

    assert model.background is not None
    background, probability = model.background.numpy(), partial(_probability, model, model.winner)
    records, magnitudes = [], []
    for row, case in cases.iterrows():
        values = data.values[row]
        base, shares = tables.shap_values(probability, values[None], background, data.seed)
        weights, fit = tables.lime_weights(probability, values, background, model.columns, data.seed)
        facts = [f"{column.name} = {column.reads(value)}" for column, value in zip(model.columns, values, strict=True)]
        files.write(
            files.explanations / f"{case['case']}.png",
            style.to_png(plots.patient(facts, base, shares[0], weights, fit)),
        )
        records.append(
            pd.DataFrame({"case": case["case"], "feature": facts, "shap": shares[0], "lime": weights, "lime_fit": fit})
        )
        magnitudes.append(np.abs(weights))
    files.write(files.cases, cases[["case", "id", "patient", "label", "prediction", "confidence", "outcome"]])
    files.write(files.explanations / "patients.csv", pd.concat(records))
    return np.mean(magnitudes, axis=0)
