"""Running a trainer as the command does: with its folder locked, checked and resumed."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy

import yaml
from lightning import Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden

from giemsa.callbacks import Checkpoints, Evaluation
from giemsa.callbacks.base import JobCallback, callbacks_of
from giemsa.checkpoint import require_whole
from giemsa.datamodules.ensemble import EnsembleData
from giemsa.datamodules.samples import SampleDataModule
from giemsa.errors import UserError
from giemsa.inputs import Purpose
from giemsa.jobs.base import AnyJob, create_job
from giemsa.lightning_modules.averaging import averaging_settings
from giemsa.lightning_modules.base import Model
from giemsa.lightning_modules.ensemble import Ensemble
from giemsa.report.results import Results
from giemsa.runs.folder import RunFolder
from giemsa.runs.settings import Settings, flatten
from giemsa.runtime.console import say
from giemsa.runtime.ranks import describe_hardware
from giemsa.runtime.trainers import is_dev_run

# Each with the value that the trainer gives it when the user gives none.
_TRAINER_SETTINGS_THAT_SHAPE_THE_MODEL = {
    "max_epochs": -1,
    "max_steps": None,
    "limit_train_batches": 1.0,
    "limit_val_batches": 1.0,
    "check_val_every_n_epoch": None,
    "gradient_clip_val": None,
    "fast_dev_run": None,
    "gradient_clip_algorithm": None,
    "val_check_interval": 1.0,
    "overfit_batches": 0.0,
    "min_epochs": None,
    "min_steps": None,
}
_AFTER_A_TRIAL = "fast_dev_run: the code ran. Nothing was saved or evaluated."


def fit(trainer: Trainer, model: Model, datamodule: SampleDataModule, config: Settings | None = None) -> Results | None:
    """Train and test, or go on from where the run in the trainer's `default_root_dir` stopped.

    A finished run is left as it is, and another run's folder is refused. The first rank gets the results,
    unless `max_time` or `fast_dev_run` left it without any. `config` is the parsed command line, if there is one.
    """
    job = create_job(trainer, model, datamodule)
    folder, files = RunFolder(job.files), job.files
    if is_dev_run(trainer):
        datamodule.load(model.inputs, Purpose.FIT)
        prepare_training(job)
        trainer.fit(model, datamodule=datamodule)
        say(_AFTER_A_TRIAL)
        return None
    with _holding(job, "fit"):
        # Before the ranks meet, so that decoding and downloads cannot time the others out.
        identity = load_for_training(job, config)
        if folder.finished:
            if files.best.exists():
                require_whole(files.best)
            say(
                "This run is finished, and is left as it is. For other explanations use giemsa explain, "
                "and for other subgroups giemsa test."
            )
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
            if not (trainer.is_global_zero and folder.evaluated):
                return None
            _mark_finished(job)
        return _results(job)


def validate(
    trainer: Trainer, model: Model, datamodule: SampleDataModule, config: Settings | None = None
) -> Mapping[str, float]:
    """Run the validation of training once more, on the model's own validation split. The test is not scored."""
    if not is_overridden("validation_step", model):
        raise UserError(
            f"{type(model).__name__} has no validation loop. Its validation scores are in its run's metrics.json."
        )
    job = create_job(trainer, model, datamodule)
    if datamodule.local_patients or (datamodule.path is not None and not datamodule.own_split):
        raise UserError(
            "validate scores the run's own validation split; if its data has moved, add --data.own_split true. "
            "For other data, use giemsa test."
        )
    with nullcontext() if is_dev_run(trainer) else _holding(job, "validate"):
        datamodule.load(model.inputs, Purpose.TEST)
        assert model.provenance is not None
        found, expected = len(datamodule.rows("val")), len(model.provenance.contents_by_split.get("val", ()))
        if found != expected or not found:
            raise UserError(f"The data holds {found:,} of the run's {expected:,} validation samples. Restore it.")
        if writes := trainer.is_global_zero and not is_dev_run(trainer):
            _begin_scoring(job, "validate", config)
        if not (scores := trainer.validate(model, datamodule=datamodule, verbose=False)):
            raise UserError("There is nothing to validate. Leave out --trainer.limit_val_batches.")
        if writes:
            job.files.write(job.files.root / "validation.json", scores[0])
            _mark_finished(job)
        return scores[0]


def test(trainer: Trainer, model: Model | Sequence[Model], datamodule: SampleDataModule) -> Results | None:
    """Score a trained model, or several as an ensemble. Repeated in one folder, it replaces its own results."""
    return score(_scoring_job(trainer, model, datamodule), "test", Purpose.TEST, None)


def predict(trainer: Trainer, model: Model | Sequence[Model], datamodule: SampleDataModule) -> Results | None:
    """Call new samples, with one model or an ensemble. Repeated in one folder, it replaces its own results."""
    return score(_scoring_job(trainer, model, datamodule), "predict", Purpose.PREDICT, None)


def score(job: AnyJob, command: str, purpose: Purpose, config: Settings | None) -> Results | None:
    trainer, model, data = job.trainer, job.model, job.data
    with nullcontext() if is_dev_run(trainer) else _holding(job, command):
        data.load(model.inputs, purpose)
        _check_callbacks(job, purpose)
        if trainer.is_global_zero and not is_dev_run(trainer):
            _begin_scoring(job, command, config)
        if purpose.needs_labels:
            trainer.test(model, datamodule=data, verbose=False)
        else:
            trainer.predict(model, datamodule=data, return_predictions=False)
        if is_dev_run(trainer):
            say(_AFTER_A_TRIAL)
            return None
        _mark_finished(job)
        return _results(job)


def load_for_training(job: AnyJob, config: Settings | None) -> Settings:
    """Load the data, and refuse a folder that holds another run. Returns what a resume must match."""
    trainer, model, data = job.trainer, job.model, job.data
    data.load(model.inputs, Purpose.FIT)
    model.check_trainer(trainer)
    identity = flatten(config["model"] if config else model.settings, "model") | averaging_settings(trainer)
    for callback in callbacks_of(trainer, JobCallback):
        identity |= callback.shaping_settings()
    for checkpoints in callbacks_of(trainer, Checkpoints):
        identity |= checkpoints.monitor_settings(job)
    # Under its group's name, a class can be compared with none.
    identity |= {name.removesuffix(".class_path"): identity[name] for name in identity if name.endswith(".class_path")}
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
        "checkpoint": model.fingerprint if model.is_trained else None,
    }
    # As run.json will give it back.
    identity = json.loads(json.dumps(identity, default=repr))
    RunFolder(job.files).require_same(identity, data.samples)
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


def _scoring_job(trainer: Trainer, model: Model | Sequence[Model], datamodule: SampleDataModule) -> AnyJob:
    models = [model] if isinstance(model, Model) else model
    if len(models) == 1:
        return create_job(trainer, models[0], datamodule)
    return create_job(trainer, Ensemble(models), EnsembleData([deepcopy(datamodule) for _ in models]))


@contextmanager
def _holding(job: AnyJob, command: str) -> Iterator[None]:
    if not callbacks_of(job.trainer, Evaluation):
        raise UserError(f"{command} needs the Evaluation callback, which writes the results. Add it to the trainer.")
    with RunFolder(job.files).held(command) if job.trainer.is_global_zero else nullcontext():
        yield


def _check_callbacks(job: AnyJob, purpose: Purpose) -> None:
    for callback in callbacks_of(job.trainer, JobCallback):
        callback.check(job, purpose)


def _begin_scoring(job: AnyJob, command: str, config: Settings | None) -> None:
    folder = RunFolder(job.files)
    identity = {
        "checkpoint": job.model.fingerprint,
        "data": job.data.fingerprint("id", "label", "digest", "split"),
    }
    folder.require_same(identity)
    with job.replacing_results():
        folder.begin_afresh(command, identity)
    _save_config(job, config)


def _save_config(job: AnyJob, config: Settings | None) -> None:
    if config is not None:
        job.files.write(job.files.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def _mark_finished(job: AnyJob) -> None:
    if job.trainer.is_global_zero:
        RunFolder(job.files).mark(finished=not job.files.explanation_error.exists())


def _results(job: AnyJob) -> Results | None:
    return job.results() if job.trainer.is_global_zero else None
