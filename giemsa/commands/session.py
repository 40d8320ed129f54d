"""LightningCLI with our callbacks as named groups, and with settings that suit the hardware."""

import json
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning import Trainer
from lightning.pytorch.accelerators import CUDAAccelerator, MPSAccelerator, XLAAccelerator
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from giemsa import console, hardware
from giemsa.callbacks import Checkpoints, Evaluation, Explanations, History, Report, StagedFinetuning, Wandb
from giemsa.commands import presets, slurm
from giemsa.commands.parser import Parser
from giemsa.datamodules import SampleDataModule
from giemsa.errors import UserError
from giemsa.files import write_text
from giemsa.lightning_modules import Classifier, ClinicalEnsembles
from giemsa.lightning_modules.clinical_ensembles import ONE_CPU

_TRAINER_DEFAULTS = {
    "devices": 1,
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
}


class Session(LightningCLI):
    """The parsed command line, with its model, data, callbacks and trainer.

    `base` comes first, then the configs in their order, then the flags, wherever they stood on the line.
    """

    model: Classifier
    datamodule: SampleDataModule

    def __init__(self, command: str, flags: list[str], base: dict[str, Any]) -> None:
        self.command = command
        configs, flags = presets.take(flags, "--config", "-c")
        files = [f"--config={path}" for config in configs for path in presets.resolve(config)]
        flags = ["--help" if flag == "--help_all" else flag for flag in flags]
        console.mute(not slurm.is_first_process())
        hardware.reuse_freed_memory()
        super().__init__(
            Classifier,
            SampleDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            trainer_defaults=_TRAINER_DEFAULTS,
            seed_everything_default=42,
            parser_class=Parser,
            parser_kwargs={"prog": f"giemsa {command}"},
            args=[f"--config={json.dumps(base, ensure_ascii=False)}", *files, *flags],
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )
        console.mute(not self.trainer.is_global_zero)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--run_dir", type=str, help="The folder that everything goes into.")
        parser.add_argument("--ckpt_path", type=str | None, help="The trained model to use, or to start from.")
        parser.add_lightning_class_args(StagedFinetuning, "finetuning")
        parser.add_lightning_class_args(Checkpoints, "checkpoints")
        parser.add_lightning_class_args(Evaluation, "evaluation")
        parser.add_lightning_class_args(Explanations, "explanations", subclass_mode=True, required=False)
        parser.add_lightning_class_args(Wandb, "wandb")
        # Ordered in `instantiate_trainer`, among those that have no settings.
        parser.callback_keys.clear()

    def before_instantiate_classes(self) -> None:
        if self.config.seed_everything is False:
            raise UserError("A run needs a seed, for its split and for resuming. Give --seed_everything a number.")
        if self.config.trainer.max_epochs == 0 or self.config.trainer.max_steps == 0:
            raise UserError("With no epochs or steps there is nothing to train. To score a model, use giemsa test.")
        if self.config.trainer.default_root_dir is not None:
            raise UserError("Give the run's folder as --run_dir, not as --trainer.default_root_dir.")
        for settings, name in ((self.config.data.init_args, "path"), (self.config, "ckpt_path")):
            if settings.get(name):
                settings[name] = str(Path(settings[name]).expanduser().absolute())
        self.settings: dict[str, Any] = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        self.run_dir = slurm.own_folder(Path(self.config.run_dir).expanduser())

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        groups = self.config_init
        ours = [groups.finetuning, History(), groups.evaluation, groups.get("explanations"), Report(), groups.wandb]
        users = groups.trainer.callbacks or []
        callbacks = [*(users if isinstance(users, list) else [users]), *filter(None, ours), groups.checkpoints]
        try:
            trainer = super().instantiate_trainer(
                callbacks=callbacks,
                default_root_dir=self.run_dir,
                # The stages say how long to train.
                max_epochs=-1 if groups.trainer.max_epochs is None else groups.trainer.max_epochs,
                **self._hardware(),
            )
        except (ValueError, RuntimeError, ImportError, MisconfigurationException) as error:
            raise UserError(f"The trainer cannot start: {error}") from error
        if self.command != "check":
            slurm.require_one_task_a_device(trainer.num_devices, trainer.num_nodes)
        return trainer

    def save_settings(self, path: Path) -> None:
        write_text(path, yaml.safe_dump(self.settings, sort_keys=False, allow_unicode=True))

    def check_explanations(self) -> None:
        explanations = self.config_init.get("explanations")
        if explanations is not None and explanations.samples != 0:
            explanations.check(self.model, self.datamodule)

    def _hardware(self) -> dict[str, Any]:
        asked = self.config_init.trainer
        if isinstance(self.model, ClinicalEnsembles):
            if (
                asked.accelerator not in ("auto", "cpu")
                or str(asked.devices) not in ("1", "auto")
                or asked.num_nodes != 1
            ):
                raise UserError(ONE_CPU)
            if slurm.tasks() > 1:
                raise UserError(f"{ONE_CPU} Ask SLURM for one task with several CPUs.")
            return {"accelerator": "cpu", "devices": 1, "precision": "32-true", "plugins": [LightningEnvironment()]}
        device_type = _device_type(asked.accelerator)
        precision = asked.precision or hardware.best_precision(device_type)
        if str(precision) not in ("32", "32-true", "16", "16-mixed", "bf16", "bf16-mixed"):
            raise UserError(f"--trainer.precision {precision} is not supported. Use 32-true, bf16-mixed or 16-mixed.")
        if self.command == "check":
            # A login node lacks the job's devices.
            login_node = {
                "accelerator": "cpu",
                "devices": 1,
                "num_nodes": 1,
                "strategy": "auto",
                "sync_batchnorm": False,
            }
            return {**login_node, "precision": "32-true", "plugins": [LightningEnvironment()]}
        plugins = asked.plugins if isinstance(asked.plugins, list) else [asked.plugins] * bool(asked.plugins)
        if (
            device_type != "xla"
            and slurm.in_job()
            and not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins)
        ):
            slurm.fill_in_tasks_per_node()
            plugins = [*plugins, SLURMEnvironment(auto_requeue=False) if slurm.tasks() > 1 else LightningEnvironment()]
        if device_type == "xla":
            # XLA forks its ranks, and OpenMP hangs in the child of a process that has used its threads.
            torch.set_num_threads(1)
        if device_type == "cuda":
            # Scoring is in true fp32, so that it agrees with a CPU; training has mixed precision for speed.
            torch.backends.cudnn.allow_tf32 = False
        return {
            "precision": precision,
            "plugins": plugins,
            "benchmark": asked.benchmark or (device_type == "cuda" and not asked.deterministic),
        }


def _device_type(accelerator: object) -> str:
    if accelerator in ("auto", "gpu"):
        available: dict[str, Any] = {"xla": XLAAccelerator, "cuda": CUDAAccelerator, "mps": MPSAccelerator}
        return next((name for name, kind in available.items() if kind.is_available()), "cpu")
    if isinstance(accelerator, str):
        return "xla" if accelerator == "tpu" else accelerator
    return "xla" if isinstance(accelerator, XLAAccelerator) else "other"
