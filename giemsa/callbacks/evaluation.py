"""Calibrating on validation data, testing once, and writing what came out."""

from dataclasses import asdict, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer

from giemsa import checkpoint as checkpoints
from giemsa.callbacks.context import data_of, device_of, files_of, hardware_of, is_first
from giemsa.callbacks.image_details import add_image_details
from giemsa.callbacks.scoring import Scores
from giemsa.callbacks.table_details import add_table_details
from giemsa.errors import UserError
from giemsa.evaluation.decision import Decision, calibration_of, threshold_for
from giemsa.evaluation.metrics import measure_splits
from giemsa.evaluation.patients import healthy_false_positive_rates, per_patient
from giemsa.evaluation.predictions import called, predictions_table
from giemsa.files import write_csv, write_json
from giemsa.lightning_modules import ClinicalEnsembles


class Evaluation(Callback):
    """After fit, calibrates the best checkpoint and tests it once. After test and predict, writes the results.

    Args:
        calibrate: Fit the probabilities to the validation data.
        threshold: Call a sample infected from this probability on. `balanced` takes the one with the best
            balanced accuracy on the validation data.
        target_sensitivity: Instead, take the highest threshold that reaches this sensitivity on the validation data.
        refer_below: Mark a sample for referral when the probability of its call is below this.
    """

    def __init__(
        self,
        calibrate: bool = True,
        threshold: float | Literal["balanced"] = 0.5,
        target_sensitivity: float | None = None,
        refer_below: float = 0.8,
    ) -> None:
        if not all(
            0 <= value <= 1 for value in (threshold, target_sensitivity, refer_below) if isinstance(value, float | int)
        ):
            raise UserError("The threshold, target_sensitivity and refer_below of --evaluation lie between 0 and 1.")
        self.calibrate, self.threshold = calibrate, threshold
        self.target_sensitivity, self.refer_below = target_sensitivity, refer_below
        self._scores: Scores | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data = data_of(trainer)
        if len(data.classes) > 2 and (self.target_sensitivity is not None or self.threshold not in (0.5, "balanced")):
            raise UserError("A threshold or target sensitivity needs two classes; with more, the likeliest is called.")
        if is_first(trainer):
            write_csv(files_of(trainer).splits, data.samples[["id", "patient", "label", "split", "digest"]])

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_first(trainer):
            files_of(trainer).metrics.unlink(missing_ok=True)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        files, data = files_of(trainer), data_of(trainer)
        if files.best.exists():
            pl_module.restore(checkpoints.load(files.best))
        # A run that was stopped after its test is not tested again.
        if files.metrics.exists():
            return
        # XLA's ranks have parted by now, and the first scores everything.
        if trainer.world_size == 1 and not is_first(trainer):
            return
        device, batches = device_of(trainer), data.loader(data.rows("val", "test"))
        self._scores = Scores(trainer, len(batches))
        pl_module.to(device).eval()
        with torch.no_grad():
            for batch in batches:
                self._scores.add(batch, pl_module.predict_step(trainer.strategy.batch_to_device(batch, device)))
        pl_module.cpu()
        self._finish(trainer, pl_module, "fit")

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._scores = Scores(trainer, int(sum(trainer.num_test_batches)))

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._scores = Scores(trainer, int(sum(trainer.num_predict_batches)))

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        assert self._scores is not None
        self._scores.add(batch, outputs)

    on_predict_batch_end = on_test_batch_end

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish(trainer, pl_module, "test")

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish(trainer, pl_module, "predict")

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._scores is not None:
            self._scores.progress.close()

    def _finish(self, trainer: Trainer, model: Any, purpose: str) -> None:
        scores, self._scores = self._scores, None
        assert scores is not None
        scores.gather()
        files, data = files_of(trainer), data_of(trainer)
        samples, logits = data.samples.iloc[scores.rows], scores.logits
        if not np.isfinite(logits).all():
            raise UserError("The model's outputs are not finite: its training diverged. Train with a lower rate.")
        if purpose == "fit" and isinstance(model, ClinicalEnsembles):
            samples = pd.concat([data.samples.iloc[data.rows("train")].assign(split="val"), samples])
            logits = np.concatenate([model.out_of_fold_logits.numpy(), logits])
        validation = (samples["split"] == "val").to_numpy() & (purpose != "predict")
        if validation.any():
            model.decision = self._decision(logits[validation], data.class_indices()[samples.index[validation]])
        if not is_first(trainer):
            return
        predictions = predictions_table(samples, logits, model.classes, model.decision)
        summary = _summary(trainer, model, purpose)
        if isinstance(model, ClinicalEnsembles):
            add_table_details(files, model, data, predictions, summary)
        else:
            add_image_details(files, model, data, scores, predictions, summary)
        if len(patients := per_patient(called(predictions), model.classes)):
            write_csv(files.patients, patients)
            summary["healthy_patients"] = healthy_false_positive_rates(patients[patients["split"] != "val"])
        write_csv(files.predictions, predictions)
        write_json(files.summary, summary)
        if purpose == "predict" or "test" not in (metrics := measure_splits(called(predictions), model.classes)):
            return
        if validation.any():
            if purpose == "test":
                model.remember(data)
            model.card = {name: summary[name] for name in ("counts", "unit", "synthetic", "split_by")} | {
                "metrics": metrics
            }
            checkpoints.save(checkpoints.of_model(model, model.state_dict()), files.best)
        # Last, since it marks the evaluation as done.
        write_json(files.metrics, metrics)

    def _decision(self, logits: np.ndarray, labels: np.ndarray) -> Decision:
        scale, shift = calibration_of(logits, labels) if self.calibrate else (1.0, 0.0)
        decision = Decision(scale, shift, refer_below=self.refer_below, calibrated=self.calibrate)
        if logits.shape[1] > 2:
            return decision
        probability = decision.probabilities(logits)[:, 1]
        if self.target_sensitivity is not None:
            return replace(decision, threshold=threshold_for(probability, labels == 1, self.target_sensitivity))
        if self.threshold == "balanced":
            return replace(decision, threshold=threshold_for(probability, labels == 1, "balanced"))
        return replace(decision, threshold=float(self.threshold))


def _summary(trainer: Trainer, model: Any, purpose: str) -> dict[str, Any]:
    data = data_of(trainer)
    counts, caveats = data.counts(), list(data.caveats)
    if model.card.get("synthetic") and not data.synthetic:
        caveats.insert(0, "The model was trained on synthetic data. Its calls say nothing about real patients.")
    if not model.card and purpose != "fit" and not model.decision.calibrated:
        caveats.append("This checkpoint was never calibrated. A finished run's model is its best.ckpt.")
    return {
        "purpose": purpose,
        "model": model.title,
        "classes": model.classes,
        "unit": data.unit,
        "synthetic": data.synthetic,
        "own_data": purpose == "fit" or data.own_split,
        "split_by": "patient" if data.by_patient else "image",
        "data_fingerprint": data.fingerprint(*data.identifying),
        "decision": asdict(model.decision),
        "counts": {
            "columns": counts.columns.tolist(),
            "rows": dict(zip(counts.index, counts.to_numpy().tolist(), strict=True)),
        },
        "caveats": caveats,
        "notes": list(data.notes),
        "hardware": hardware_of(trainer),
    }
