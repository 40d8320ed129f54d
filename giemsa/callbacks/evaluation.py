"""Scoring a model, and finishing its run."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Literal

from lightning import LightningModule, Trainer

from giemsa.callbacks.base import JobCallback, callbacks_of, is_paused
from giemsa.errors import UserError
from giemsa.evaluation.decision import DecisionSettings
from giemsa.inputs import Purpose
from giemsa.jobs.base import AnyJob, Rows, job_of
from giemsa.jobs.finishing import FinishingPlan, finish_run
from giemsa.jobs.scoring import RowCollector, score_held_out
from giemsa.runs.folder import RunFolder
from giemsa.runs.settings import Settings, flatten
from giemsa.runtime.lightning_internals import add_final_metrics, returned_by_test
from giemsa.runtime.ranks import is_first_rank
from giemsa.runtime.trainers import is_dev_run


class Evaluation(JobCallback):
    """After fit, calibrates the best checkpoint and tests it once. After test and predict, writes the results.

    Args:
        calibrate: Fit the probabilities to the validation data.
        threshold: Call a sample infected from this probability on. `balanced` takes the one with the best
            balanced accuracy on the validation data. By default it is 0.5, or what a model of whole fields chooses.
        target_sensitivity: Instead, take the highest threshold that reaches this sensitivity on the validation data.
        refer_below: Mark a sample for referral when the probability of its call is below this.
        prevalence: For a clinical table, the share of patients with the condition at which the predictive values
            and the decision curve are given; by default, that of the test rows. It changes no call.
    """

    def __init__(
        self,
        calibrate: bool = True,
        threshold: float | Literal["balanced"] | None = None,
        target_sensitivity: float | None = None,
        refer_below: float = 0.8,
        prevalence: float | None = None,
    ) -> None:
        self.settings = DecisionSettings(calibrate, threshold, target_sensitivity, refer_below, prevalence)
        self._collector: RowCollector | None = None
        self._rows: Mapping[str, Rows] | None = None
        self._returned: list[Any] = []

    def check(self, job: AnyJob, purpose: Purpose) -> None:
        if self.settings.prevalence is not None and not job.takes_prevalence:
            raise UserError(
                "--evaluation.prevalence sets the predictive values of a clinical table, and has no effect on "
                f"{type(job.model).__name__}. Leave it out."
            )
        if purpose.learns:
            job.check_training(self.settings)
        name = "limit_test_batches" if purpose.needs_labels else "limit_predict_batches"
        if repr(getattr(job.trainer, name)) != "1.0" and not is_dev_run(job.trainer):
            raise UserError(
                f"With --trainer.{name}, results for some samples would pass for all. "
                "Leave it out, or try the code with --trainer.fast_dev_run true."
            )

    def shaping_settings(self) -> Settings:
        return flatten(asdict(self.settings), "evaluation")

    def add_step(self, plan: FinishingPlan) -> None:
        plan.decision = self.settings

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        job, self._returned = job_of(trainer), []
        job.model.logs_test_scores = is_dev_run(trainer)
        if stage in ("test", "predict"):
            self.check(job, Purpose(stage))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        job = job_of(trainer)
        self.check(job, Purpose.FIT)
        if is_first_rank(trainer) and not is_dev_run(trainer):
            if trainer.ckpt_path is None and trainer.global_step == 0:
                job.files.remove_results(and_training=True)
                RunFolder(job.files).mark(evaluated=False)
            job.files.write(job.files.splits, job.data.samples[["id", "patient", "label", "split", "digest"]])

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_first_rank(trainer) and not is_dev_run(trainer):
            RunFolder(job_of(trainer).files).mark(evaluated=False)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        job_of(trainer).before_epoch()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not (is_dev_run(trainer) or is_paused(trainer)):
            job_of(trainer).after_epoch()

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._collector = RowCollector(job_of(trainer), int(sum(trainer.num_test_batches)))

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._collector = RowCollector(job_of(trainer), int(sum(trainer.num_predict_batches)))

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        assert self._collector is not None
        self._collector.add(batch, outputs)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # What `trainer.test` will return. The metrics are known only after the loop, and are added then.
        self._returned = returned_by_test(trainer)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self._collector is not None
        self._rows, self._collector = self._collector.gather(), None

    on_predict_batch_end, on_predict_end = on_test_batch_end, on_test_end

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._collector is not None:
            self._collector.progress.close()

    # `teardown` lies outside inference mode, and after every hook that may still change the weights.
    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        job = job_of(trainer)
        job.model.logs_test_scores = True
        if stage == "validate" or is_dev_run(trainer) or is_paused(trainer):
            return
        purpose = Purpose(stage)
        rows, self._rows = self._score_after_fit(job) if purpose.learns else self._rows, None
        if is_first_rank(trainer):
            plan = FinishingPlan()
            for callback in callbacks_of(trainer, JobCallback):
                callback.add_step(plan)
            add_final_metrics(trainer, finish_run(job, rows, purpose, plan).scalars(), self._returned)

    def _score_after_fit(self, job: AnyJob) -> Mapping[str, Rows] | None:
        trainer = job.trainer
        # XLA's ranks have parted by now, and the first scores everything.
        if trainer.world_size == 1 and not is_first_rank(trainer):
            return None
        # A run that was stopped after its test is not tested again.
        evaluated = is_first_rank(trainer) and RunFolder(job.files).evaluated
        if trainer.world_size > 1:
            evaluated = trainer.strategy.broadcast(evaluated)
        return None if evaluated else score_held_out(job)
