"""The LightningModule for clinical tables: no optimiser and no loss; one epoch of one batch."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, ClassVar

import numpy as np
import torch

from giemsa.batches import Outputs, TableBatch
from giemsa.errors import UserError
from giemsa.inputs import TableInputs, TableTrainingData
from giemsa.lightning_modules.base import Classifier
from giemsa.lightning_modules.tables.models import TITLES, Balancing, ModelName, Variant
from giemsa.lightning_modules.tables.predictors import FittedPipeline
from giemsa.lightning_modules.tables.storage import dump_pipeline, load_pipeline
from giemsa.runs.settings import flatten
from giemsa.runtime.console import Progress, say, track
from giemsa.schema import Column
from giemsa.spelling import normalise_name

BACKGROUND_ROWS = 300
# This share of each probability is spread evenly over the classes, since a unanimous vote has no finite log-odds.
SMOOTHING = 0.001


class ClinicalEnsembles(Classifier):
    """Five tree ensembles and logistic regression, tuned by random search. The best by cross-validation predicts.

    Args:
        models: Which models to compare; all six by default. A tie goes to the earlier one.
        balancing: How the classes are balanced inside each training fold.
        spearman_threshold: Drop features whose rank correlation with the target is weaker. Off at 0, since it
            also drops rare and U-shaped predictors.
        candidates: Random settings tried for each model.
        cv_folds: Folds of the search.
        search_rows: The search uses at most this many training rows; the final fits use all.
    """

    job = "giemsa.jobs.clinical.job.ClinicalJob"
    monitor = None
    trainer_arguments: ClassVar[Mapping[str, str | int]] = {
        "accelerator": "cpu",
        "devices": 1,
        "num_nodes": 1,
        "precision": "32-true",
        "max_epochs": 1,
    }
    trainer_arguments_reason = (
        "The clinical models are trees that train on the CPU of one machine. "
        "Use --trainer.accelerator cpu, one device and one node."
    )
    trains_in_one_step = True

    def __init__(
        self,
        models: list[ModelName] | None = None,
        balancing: Balancing = "oversample",
        spearman_threshold: float = 0.0,
        candidates: int = 10,
        cv_folds: int = 5,
        search_rows: int = 3000,
    ) -> None:
        super().__init__()
        if candidates < 1 or cv_folds < 2 or search_rows < 10 * cv_folds:
            raise UserError(
                "--model.candidates must be 1 or more, cv_folds 2 or more, and search_rows 10 a fold or more."
            )
        self.save_hyperparameters(logger=False)
        self.models: list[ModelName] = list(dict.fromkeys(models or TITLES))
        self.balancing, self.spearman_threshold = balancing, spearman_threshold
        self.candidates, self.cv_folds, self.search_rows = candidates, cv_folds, search_rows
        self.columns: list[Column] = []
        self.rows_are_distinctive = True
        self.winner: ModelName | None = None
        # For each model: `parameters`, and `cv_auc`, its mean AUC over the folds.
        self.search: dict[ModelName, dict[str, Any]] = {}
        self.out_of_fold_logits = torch.empty(0, 2)
        self._fold_of, self._seed = np.empty(0, dtype=int), 0
        self.pipelines: dict[ModelName, dict[Variant, FittedPipeline]] = {}

    @property
    def title(self) -> str:
        return TITLES[self.winner] if self.winner else "Clinical ensembles"

    @property
    def inputs(self) -> TableInputs:
        background = None if self.background is None else self.background.numpy()
        return TableInputs(
            tuple(self.classes), self.provenance, tuple(self.columns), self.rows_are_distinctive, background
        )

    @property
    def variants(self) -> list[tuple[ModelName, Variant]]:
        return [(name, variant) for name, variants in self.pipelines.items() for variant in variants]

    @property
    def chosen(self) -> dict[Variant, FittedPipeline]:
        """The winner's pipelines. The tuned one predicts."""
        if self.winner is None:
            raise UserError("This model is not fitted. A finished run's model is its checkpoints/best.ckpt.")
        return self.pipelines[self.winner]

    def ensemble_task(self) -> dict[str, object]:
        # Format 1 has the target only among its settings, and not even there if it was the usual one.
        target = self.card.get("target") or flatten(self.run_config).get("data.target") or "severe_malaria"
        return super().ensemble_task() | {
            "target": repr(normalise_name(target).replace("maleria", "malaria")),
            # Two models may give one name to different diagnoses.
            "merged classes": self.card.get("merged_classes") or "none",
        }

    def probabilities(
        self, values: np.ndarray, name: ModelName | None = None, variant: Variant = "tuned"
    ) -> np.ndarray:
        """One model's own probabilities before calibration, as rows x classes. By default, the winner's."""
        return (self.pipelines[name] if name else self.chosen)[variant].probabilities(values)

    def calibrated_probabilities(self, values: np.ndarray) -> np.ndarray:
        return self.decision.probabilities(_logits(self.probabilities(values)))

    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1 or self.trainer.strategy.root_device.type != "cpu":
            raise UserError(self.trainer_arguments_reason)
        super().setup(stage)
        self.trainer.fit_loop.max_epochs = 1

    def learn_about(self, training: TableTrainingData) -> None:
        self.columns, self.rows_are_distinctive = list(training.columns), training.rows_are_distinctive
        self._fold_of, self._seed = training.assign_folds(self.cv_folds), training.seed
        rows = np.random.default_rng(training.seed).permutation(training.train_rows)
        self.background = torch.from_numpy(training.values[rows[:BACKGROUND_ROWS]])

    def training_step(self, batch: TableBatch, batch_idx: int) -> None:
        # Imported here, so that the image path and prediction load no library that they do not use.
        from giemsa.lightning_modules.tables.pipelines import Recipe, fit_pipelines
        from giemsa.lightning_modules.tables.search import Folds, search_parameters

        values, labels = batch["values"].numpy(), batch["label"].numpy()
        folds = Folds(values, labels, self._fold_of)
        search_folds = folds.subsample(self.search_rows, self._seed)
        plain = [
            Recipe(name, {}, self.columns, self.balancing, self.spearman_threshold, self._seed) for name in self.models
        ]
        with Progress("Tuning", 1) as progress:
            best = search_parameters(plain, search_folds, self.candidates, progress.advance)
        recipes: dict[tuple[ModelName, Variant], Recipe] = {}
        for recipe, (name, trial) in zip(plain, best.items(), strict=True):
            self.search[name] = {"parameters": trial.recipe.parameters, "cv_auc": trial.auc}
            say(f"{TITLES[name]}: cross-validated AUC {trial.auc:.3f}")
            recipes[name, "unbalanced"] = replace(recipe, balancing="none")
            if self.balancing != "none":
                recipes[name, "balanced"] = recipe
            recipes[name, "tuned"] = trial.recipe
        fitted = track(fit_pipelines(list(recipes.values()), values, labels), "Fitting", len(recipes))
        self.pipelines = {name: {} for name in self.models}
        for (name, variant), pipeline in zip(recipes, fitted, strict=True):
            self.pipelines[name][variant] = pipeline
        self.winner = max(self.models, key=lambda name: best[name].auc)
        trial = best[self.winner]
        self.log("val_roc_auc", trial.auc, on_step=False, on_epoch=True, batch_size=1)
        if search_folds is not folds:
            (trial,) = folds.cross_validate([trial.recipe])
        self.out_of_fold_logits = torch.from_numpy(_logits(trial.out_of_fold))

    def predict_step(self, batch: TableBatch, batch_idx: int = 0) -> Outputs:
        return {"logits": torch.from_numpy(_logits(self.probabilities(batch["values"].numpy())))}

    def configure_optimizers(self) -> None:
        return None

    def own_state(self) -> dict[str, Any]:
        return {
            "columns": [asdict(column) for column in self.columns],
            "rows_are_distinctive": self.rows_are_distinctive,
            "winner": self.winner,
            "search": self.search,
            "pipelines": {
                name: {variant: dump_pipeline(pipeline) for variant, pipeline in variants.items()}
                for name, variants in self.pipelines.items()
            },
        }

    def restore_own_state(self, state: dict[str, Any]) -> None:
        self.columns = [Column(**column) for column in state["columns"]]
        self.rows_are_distinctive, self.winner = state["rows_are_distinctive"], state["winner"]
        self.search, shape = state["search"], (len(self.columns), len(self.classes))
        self.pipelines = {
            name: {variant: load_pipeline(name, parts, *shape) for variant, parts in variants.items()}
            for name, variants in state["pipelines"].items()
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["giemsa"]["private"]["out_of_fold_logits"] = self.out_of_fold_logits

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.out_of_fold_logits = checkpoint["giemsa"]["private"].get("out_of_fold_logits", torch.empty(0, 2))


def _logits(probabilities: np.ndarray) -> np.ndarray:
    """The log-odds of each class against the first."""
    logs = np.log(SMOOTHING / probabilities.shape[1] + (1 - SMOOTHING) * probabilities)
    return logs - logs[:, :1]
