"""What giemsa assumes of Lightning's private names, each shown on a plain Trainer without the rest of giemsa."""

import copy
import pickle
from argparse import Namespace
from pathlib import Path

import pytest
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import (
    DeviceStatsMonitor,
    EarlyStopping,
    EMAWeightAveraging,
    LambdaCallback,
    ModelCheckpoint,
    Timer,
)
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import TorchSyncBatchNorm
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils.data import DataLoader

from giemsa.runtime import lightning_internals as internals

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
FOUR_BATCHES = DataLoader(torch.ones(4, 1))


class Line(LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, batch_idx):
        self.log("by_step", 1.0)
        self.log("by_epoch", 1.0, on_step=False, on_epoch=True)
        return self.layer(batch).sum()

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", 1.0)

    def test_step(self, batch, batch_idx):
        return None

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Rows(Logger):
    name, version = "rows", 0

    def __init__(self):
        super().__init__()
        self.rows, self.status = [], None

    def log_hyperparams(self, params): ...

    def log_metrics(self, metrics, step=None):
        self.rows.append((step, metrics))

    def finalize(self, status):
        self.status = status


def trainer_with(*callbacks, **arguments):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0, "logger": False}
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    defaults = {**quiet, "accelerator": "cpu", "max_epochs": 1, "enable_checkpointing": saves}
    return Trainer(callbacks=list(callbacks), **defaults | arguments)


def fitted(*callbacks, ckpt_path=None, **arguments):
    trainer = trainer_with(*callbacks, **arguments)
    trainer.fit(Line(), FOUR_BATCHES, FOUR_BATCHES, ckpt_path=ckpt_path)
    return trainer


def answers(hook, question, *callbacks, **arguments):
    """What `question` says of the trainer at each call of the hook."""
    said = []
    fitted(LambdaCallback(**{hook: lambda trainer, *_: said.append(question(trainer))}), *callbacks, **arguments)
    return said


def test_a_module_has_a_trainer_once_it_is_attached():
    assert not internals.has_trainer(Line())
    assert internals.has_trainer(fitted().lightning_module)


def test_a_run_can_stop_early_once_its_minimum_is_met():
    said = answers("on_train_batch_end", internals.can_stop_early, min_epochs=0, min_steps=3)
    assert said == [False, False, True, True]


def test_a_due_validation_is_known_at_the_end_of_its_step():
    assert answers("on_train_batch_end", internals.is_validation_due, val_check_interval=2) == [False, True] * 2
    assert not internals.is_validation_due(trainer_with())


def test_validating_by_the_clock_is_told_from_validating_by_batches():
    assert internals.validates_by_the_clock(trainer_with(val_check_interval="00:00:01:00"))
    assert not internals.validates_by_the_clock(trainer_with(val_check_interval=2))


def test_with_max_steps_a_resume_by_epochs_does_not_end_the_saved_epoch_again():
    fitted(LambdaCallback(on_train_epoch_end=lambda trainer, _: trainer.save_checkpoint("first.ckpt")))
    by_epochs = LambdaCallback(setup=lambda trainer, *_, **__: internals.resume_by_epochs(trainer))
    resumed = {"ckpt_path": "first.ckpt", "max_epochs": -1, "max_steps": 8}
    assert answers("on_train_epoch_end", lambda trainer: trainer.global_step, **resumed) == [4, 8]
    assert answers("on_train_epoch_end", lambda trainer: trainer.global_step, by_epochs, **resumed) == [8]


def test_a_trainer_that_resumes_by_epochs_can_be_pickled():
    internals.resume_by_epochs(trainer := trainer_with(max_steps=8))
    assert pickle.loads(pickle.dumps(trainer)).max_steps == 8


@pytest.mark.parametrize("asked", [True, False])
def test_the_strategy_undoes_a_replaced_batch_norm_sync_only_if_one_was_asked_for(asked):
    class Noting(TorchSyncBatchNorm):
        was_used = False

        def revert(self, model):
            self.was_used = True
            return model

    trainer = trainer_with(devices=2, strategy="ddp", sync_batchnorm=asked)
    internals.replace_batch_norm_sync(trainer, sync := Noting())
    trainer.strategy.connect(model := Line())
    model.trainer, trainer.state.fn = trainer, "fit"
    trainer.strategy.teardown()
    assert sync.was_used == asked


def test_an_interruption_reaches_the_callbacks_and_closes_the_loggers():
    seen, error = [], ValueError()
    trainer = fitted(LambdaCallback(on_exception=lambda *arguments: seen.append(arguments[-1])), logger=Rows())
    internals.interrupt(trainer, error)
    assert (seen, trainer.logger.status) == ([error], "failed")


def test_a_logging_step_is_one_that_the_loggers_get():
    logger = Rows()
    said = answers("on_train_batch_start", internals.is_logging_step, logger=logger, log_every_n_steps=2)
    assert said == [False, True] * 2
    assert [step for step, metrics in logger.rows if "by_step" in metrics] == [1, 3]


def test_a_validations_metrics_are_only_its_own():
    assert answers("on_validation_end", internals.validation_metrics, max_epochs=2) == [{"val_loss": 1}] * 2


def test_an_epoch_can_be_logged_from_the_hook_at_its_end():
    def logged_before_and_after(trainer):
        before = any("by_epoch" in metrics for _, metrics in trainer.logger.rows)
        internals.log_epoch_now(trainer)
        return before, "by_epoch" in trainer.logger.rows[-1][1]

    assert answers("on_train_epoch_end", logged_before_and_after, logger=Rows()) == [(False, True)]


@pytest.mark.parametrize("verbose", [True, False])
def test_metrics_that_are_added_in_teardown_are_returned_kept_and_printed(verbose, capsys):
    held = []
    late = LambdaCallback(
        on_test_epoch_end=lambda trainer, _: held.append(internals.returned_by_test(trainer)),
        teardown=lambda trainer, *_, **__: internals.add_final_metrics(trainer, {"late": 0.5}, *held),
    )
    trainer = trainer_with(late)
    assert trainer.test(Line(), FOUR_BATCHES, verbose=verbose) == [{"late": 0.5}]
    assert trainer.callback_metrics == {"late": 0.5}
    assert ("late" in capsys.readouterr().out) == verbose


def test_early_stopping_can_be_made_to_decide_before_the_epochs_end():
    late, early = (EarlyStopping("val_loss", patience=1) for _ in range(2))
    internals.check_after_validation(early)
    assert answers("on_train_epoch_end", lambda trainer: trainer.should_stop, late, max_epochs=3) == [False, False]
    assert answers("on_train_epoch_end", lambda trainer: trainer.should_stop, early, max_epochs=3) == [False, True]


def test_a_timer_without_its_duration_stops_nothing():
    timer = Timer({"seconds": 0})
    assert internals.swap_duration(timer, None) == 0
    assert fitted(timer).global_step == 4
    internals.swap_duration(timer, 0)
    assert fitted(timer).global_step < 4
    assert internals.checks_every_step(timer)
    assert not internals.checks_every_step(Timer(interval="epoch"))


@pytest.mark.parametrize(
    ("cpu_stats", "device", "expected"),
    [(None, "cpu", True), (None, "cuda", False), (True, "cuda", True), (False, "cpu", False)],
)
def test_when_a_device_monitor_measures_the_cpu(cpu_stats, device, expected):
    assert internals.measures_cpu(DeviceStatsMonitor(cpu_stats), torch.device(device)) == expected


def test_a_discarded_average_starts_again_as_a_new_one_does():
    averaging = EMAWeightAveraging(decay=0.75, use_buffers=False)
    for _ in range(2):
        assert internals.average_of(averaging) is None
        fitted(averaging)
        assert internals.average_of(averaging).n_averaged == 4
        internals.discard_average(averaging)
    assert vars(EMAWeightAveraging()).keys() == vars(averaging).keys() - {"log", "log_dict"}
    arguments = internals.averaging_arguments(averaging)
    assert (arguments["use_buffers"], arguments["avg_fn"](torch.ones(()), torch.zeros(()), 1)) == (False, 0.75)


def test_hyperparameters_become_plain():
    assert internals.plain_hyperparameters(Namespace(rate=0.1, folder=Path("a"))) == {"rate": 0.1, "folder": "a"}


def test_a_wandb_logger_shows_its_arguments():
    run = object()
    logger = internals.OpenWandbLogger(project="mine", offline=True, prefix="a", checkpoint_name="b", experiment=run)
    assert (logger.init_arguments["project"], logger.asks_for_offline, logger.artifact_name) == ("mine", True, "b")
    assert logger.prefixed({"loss": 1}) == {"a-loss": 1}
    assert logger.given_run is run
    assert run not in logger.state_without_run().values()


@pytest.mark.parametrize(("log_model", "at_once", "in_all"), [("all", 1, 1), (True, 0, 1), (False, 0, 0)])
def test_each_checkpoint_of_log_model_is_left_to_the_subclass_once(log_model, at_once, in_all):
    uploads = []

    class Uploading(internals.OpenWandbLogger):
        def upload_checkpoint(self, saver, path, score):
            uploads.append((path, score))

    fitted(saver := ModelCheckpoint("saved", monitor="val_loss"))
    logger = Uploading(log_model=log_model)
    logger.after_save_checkpoint(saver)
    assert len(uploads) == at_once
    for _ in range(2):
        logger.upload_waiting_checkpoints()
    assert uploads == [(saver.best_model_path, 1.0)] * in_all


class OnACopy(internals.StartsOwnRanks, SingleDeviceStrategy):
    def run_ranks(self, work):
        trainer, function, args, kwargs = copy.deepcopy(work)
        return internals.output_for_launcher(trainer, function(*args, **kwargs))


def test_a_strategy_that_starts_its_own_ranks_gets_their_weights_and_results(monkeypatch):
    monkeypatch.setattr("lightning.pytorch.strategies.launchers.xla._XLA_AVAILABLE", True)
    trainer, model = trainer_with(strategy=OnACopy()), Line()
    before = model.layer.bias.item()
    trainer.fit(model, FOUR_BATCHES)
    assert trainer.global_step == 0, "Only the copy has trained."
    assert model.layer.bias.item() == pytest.approx(before - 0.4)
    assert trainer.validate(model, FOUR_BATCHES, verbose=False) == [{"val_loss": 1.0}]
    with pytest.raises(NotImplementedError, match="only once"):
        trainer.fit(model, FOUR_BATCHES)
