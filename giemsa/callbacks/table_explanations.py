"""Explaining the clinical models, in the table's own names and units."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from lightning import Trainer

from giemsa.callbacks.context import data_of, files_of
from giemsa.callbacks.explanations import Explanations
from giemsa.console import say, track
from giemsa.errors import UserError, some
from giemsa.explain import tables
from giemsa.explain.cases import choose_cases
from giemsa.files import write_csv
from giemsa.lightning_modules import ClinicalEnsembles
from giemsa.lightning_modules.table_models import TITLES
from giemsa.run_files import RunFiles

DEFAULT_SAMPLES = 100
DEFAULT_PATIENTS = 4
_PERMUTED_ROWS = 5000


class TableExplanations(Explanations):
    """SHAP for every model, permutation importance, and SHAP and LIME for single patients.

    Args:
        patients: Patients, or row ids, to explain one by one. By default, one of each outcome.
    """

    def __init__(self, patients: list[str | int] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.patients = [str(patient) for patient in patients or []]

    def check(self, model: Any, data: Any) -> None:
        if not isinstance(model, ClinicalEnsembles):
            raise UserError("TableExplanations needs a clinical model. Use one preset, such as cells or clinical.")
        held_out = data.samples[~data.samples["split"].isin(["train", "val"])]
        if unknown := [name for name in self.patients if not _named(held_out, [name]).any()]:
            raise UserError(
                f"--explanations.patients names {some(unknown)}, who are not among the rows to score. To explain any "
                "row, use giemsa explain with --data.path."
            )

    def explain(self, trainer: Trainer, model: ClinicalEnsembles, predictions: pd.DataFrame) -> None:
        from giemsa.report import style, table_plots

        files, data = files_of(trainer), data_of(trainer)
        importance = pd.DataFrame({"feature": [column.name for column in model.columns]})
        shuffled = predictions.sample(frac=1, random_state=data.seed)
        labelled = shuffled[shuffled["label"] != ""].head(_PERMUTED_ROWS)
        if labelled["label"].nunique() == 2:
            positive = (labelled["label"] == model.classes[1]).to_numpy()
            losses = tables.permutation_importance(
                model.calibrated_probability, data.values[labelled.index], positive, data.seed
            )
            importance["permutation_mean"], importance["permutation_sd"] = losses.mean(axis=1), losses.std(axis=1)
            style.save(table_plots.permutation(model.columns, losses), files.explanations / "permutation.png")
        if model.background is None:
            say("SHAP and LIME are left out: a shared checkpoint holds no training rows for their background.")
        else:
            if self.patients:
                named = predictions[_named(predictions, self.patients)]
                cases = choose_cases(named, model.classes, len(named), data.seed)
            else:
                cases = choose_cases(
                    predictions, model.classes, min(DEFAULT_PATIENTS, self.samples or DEFAULT_PATIENTS), data.seed
                )
            rows = shuffled.index[: self.samples or DEFAULT_SAMPLES]
            importance = importance.assign(**_explain_models(files, model, data, rows))
            importance["lime_mean_abs"] = _explain_patients(files, model, data, cases)
        write_csv(files.importance, importance)


def _named(samples: pd.DataFrame, names: list[str]) -> pd.Series:
    column = "patient" if samples["patient"].ne("").any() else "id"
    return samples[column].str.casefold().isin([name.casefold() for name in names])


def _explain_models(files: RunFiles, model: ClinicalEnsembles, data: Any, rows: pd.Index) -> dict[str, np.ndarray]:
    from giemsa.report import style, table_plots

    values, names = data.values[rows], [column.name for column in model.columns]
    contributions = {}
    for name in track(model.search, "Explaining", len(model.search)):
        # The winner's is the probability in predictions.csv; the others' are those in the comparison.
        probability = model.calibrated_probability if name == model.winner else partial(model.probability, name=name)
        base, contributions[name] = tables.shap_values(probability, values, model.background.numpy(), data.seed)
        table = pd.DataFrame(
            {"id": data.samples["id"][rows].to_numpy(), "probability": probability(values), "base_value": base}
        )
        shares = pd.DataFrame(contributions[name], columns=[f"shap_{feature}" for feature in names])
        write_csv(files.explanations / f"shap-{name}.csv", pd.concat([table, shares], axis=1))
        figure = table_plots.shap_overview(model.columns, values, contributions[name], TITLES[name])
        style.save(figure, files.explanations / f"shap-{'winner' if name == model.winner else name}.png")
    return {f"shap_{name}": np.abs(shares).mean(axis=0) for name, shares in contributions.items()}


def _explain_patients(files: RunFiles, model: ClinicalEnsembles, data: Any, cases: pd.DataFrame) -> np.ndarray:
    from giemsa.report import style, table_plots

    background, probability = model.background.numpy(), model.calibrated_probability
    records, magnitudes = [], []
    for row, case in cases.iterrows():
        values = data.values[row]
        base, shares = tables.shap_values(probability, values[None], background, data.seed)
        weights, fit = tables.lime_weights(probability, values, background, model.columns, data.seed)
        facts = [f"{column.name} = {column.reads(value)}" for column, value in zip(model.columns, values, strict=True)]
        style.save(
            table_plots.patient(facts, base, shares[0], weights, fit), files.explanations / f"{case['case']}.png"
        )
        records.append(
            pd.DataFrame({"case": case["case"], "feature": facts, "shap": shares[0], "lime": weights, "lime_fit": fit})
        )
        magnitudes.append(np.abs(weights))
    write_csv(files.cases, cases[["case", "id", "patient", "label", "prediction", "confidence", "outcome"]])
    write_csv(files.explanations / "patients.csv", pd.concat(records))
    return np.mean(magnitudes, axis=0)
