"""Running a trainer as the command does: with its folder locked, checked and resumed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import yaml
from lightning import Trainer

from giemsa.callbacks import Evaluation
from giemsa.callbacks.base import JobCallback, callbacks_of
from giemsa.checkpoint import fingerprint_of
from giemsa.datamodules.base import SampleDataModule
from giemsa.errors import UserError
from giemsa.inputs import Purpose
from giemsa.jobs.base import AnyJob, create_job
from giemsa.lightning_modules.base import Model
from giemsa.report.results import Results
from giemsa.runs.folder import RunFolder
from giemsa.runs.settings import Settings, flatten
from giemsa.runtime.console import say
from giemsa.runtime.ranks import describe_hardware

# Each with the value that the trainer gives it when the user gives none.
_TRAINER_SETTINGS_THAT_SHAPE_THE_MODEL = {
    "max_epochs": -1,
    "max_steps": None,
    "limit_train_batches": 1.0,
    "limit_val_batches": 1.0,
    "check_val_every_n_epoch": None,
    "gradient_clip_val": None,
    "fast_dev_run": None,
}


def fit(trainer: Trainer, model: Model, datamodule: SampleDataModule, config: Settings | None = None) -> Results | None:
    """Train and test, or go on from where the run in the trainer's `default_root_dir` stopped.

    A finished run is left as it is, and another run's folder is refused. The first rank gets the results.
    `config` is the parsed command line, if there is one.
    """
    job = create_job(trainer, model, datamodule)
    folder, files = RunFolder(job.files), job.files
    with _holding(job, "fit"):
        # Before the ranks meet, so that decoding and downloads cannot time the others out.
        identity = load_for_training(job, config)
        if folder.finished:
            say("This run is finished, and is left as it is. For other explanations, use giemsa explain.")
        else:
            prepare_training(job)
            resuming = files.last.exists()
            if trainer.is_global_zero:
                folder.begin("fit", identity)
                _save_config(job, config)
            say("\n".join(describe_training(job, f" on {describe_hardware(trainer)}")))
            if resuming:
                say(f"Resuming from {files.last}")
            trainer.fit(model, datamodule=datamodule, ckpt_path=files.last if resuming else None, weights_only=True)
            _mark_finished(job)
        return _results(job)


def test(trainer: Trainer, model: Model, datamodule: SampleDataModule) -> Results | None:
    """Score a trained model on labelled data. Repeated in one folder, it replaces its own results."""
    return score(create_job(trainer, model, datamodule), "test", Purpose.TEST, None)


def predict(trainer: Trainer, model: Model, datamodule: SampleDataModule) -> Results | None:
    """Call new samples. Repeated in one folder, it replaces its own results."""
    return score(create_job(trainer, model, datamodule), "predict", Purpose.PREDICT, None)


def score(job: AnyJob, command: str, purpose: Purpose, config: Settings | None) -> Results | None:
    trainer, model, data, folder = job.trainer, job.model, job.data, RunFolder(job.files)
    with _holding(job, command):
        data.load(model.inputs, purpose)
        _check_callbacks(job, purpose)
        if trainer.is_global_zero:
            identity = {
                "checkpoint": fingerprint_of(model.to_checkpoint()),
                "data": data.fingerprint("id", "label", "digest", "split"),
            }
            folder.require_same(identity)
            folder.begin_afresh(command, identity)
            _save_config(job, config)
        if purpose.needs_labels:
            trainer.test(model, datamodule=data, verbose=False)
        else:
            trainer.predict(model, datamodule=data, return_predictions=False)
        _mark_finished(job)
        return _results(job)


def load_for_training(job: AnyJob, config: Settings | None) -> Settings:
    """Load the data, and refuse a folder that holds another run. Returns what a resume must match."""
    trainer, model, data = job.trainer, job.model, job.data
    data.load(model.inputs, Purpose.FIT)
    identity = flatten(config["model"] if config else dict(model.hparams), "model")
    for callback in callbacks_of(trainer, JobCallback):
        identity |= callback.shaping_settings()
    for name, unset in _TRAINER_SETTINGS_THAT_SHAPE_THE_MODEL.items():
        value = getattr(trainer, name)
        identity[f"trainer.{name}"] = None if repr(value) == repr(unset) or name in model.trainer_arguments else value
    if data.batch_size is not None:
        identity["global batch size"] = data.batch_size * trainer.accumulate_grad_batches
        identity["data.batch_size"] = data.batch_size
    identity = {
        "seed_everything": data.seed,
        **identity,
        "classes": data.classes,
        "data": data.fingerprint("id", "patient", "label", "digest"),
        "split": data.fingerprint("split"),
        "checkpoint": fingerprint_of(model.to_checkpoint()) if model.is_trained else None,
    }
    # As run.json will give it back.
    identity = json.loads(json.dumps(identity, default=repr))
    RunFolder(job.files).require_same(identity)
    return identity


def prepare_training(job: AnyJob) -> None:
    """Build the model, which may fetch its weights, and find the settings that cannot work on it."""
    job.model.prepare_to_learn(job.data.training_data())
    _check_callbacks(job, Purpose.FIT)


def describe_training(job: AnyJob, where: str = "") -> list[str]:
    data = job.data
    lines = [*data.describe(), *data.notes, *data.caveats]
    if data.batch_size is not None:
        batch_size = data.batch_size * job.trainer.accumulate_grad_batches
        lines.append(f"{job.model.title}{where}; global batch size {batch_size}")
    return lines


@contextmanager
def _holding(job: AnyJob, command: str) -> Iterator[None]:
    if not callbacks_of(job.trainer, Evaluation):
        raise UserError(f"{command} needs the Evaluation callback, which writes the results. Add it to the trainer.")
    with RunFolder(job.files).held(command) if job.trainer.is_global_zero else nullcontext():
        yield


def _check_callbacks(job: AnyJob, purpose: Purpose) -> None:
    for callback in callbacks_of(job.trainer, JobCallback):
        callback.check(job, purpose)


def _save_config(job: AnyJob, config: Settings | None) -> None:
    if config is not None:
        job.files.write(job.files.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def _mark_finished(job: AnyJob) -> None:
    if job.trainer.is_global_zero:
        RunFolder(job.files).mark(finished=not job.files.explanation_error.exists())


def _results(job: AnyJob) -> Results | None:
    return job.results() if job.trainer.is_global_zero else None
