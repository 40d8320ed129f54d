"""LightningCLI with our callbacks as named groups."""

import json
from pathlib import Path
from typing import Any

import yaml
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from giemsa import checkpoint as checkpoints
from giemsa.callbacks import Checkpoints, Evaluation, Explanations, History, Report, StagedFinetuning, Wandb
from giemsa.commands import presets
from giemsa.commands.options import Options
from giemsa.commands.parser import Parser
from giemsa.commands.trainer_hardware import hardware_settings
from giemsa.datamodules.base import SampleDataModule
from giemsa.errors import UserError
from giemsa.jobs.base import AnyJob, create_job
from giemsa.lightning_modules.base import Model
from giemsa.runs import slurm
from giemsa.runs.settings import Settings
from giemsa.runtime import console, hardware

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

    model: Model
    datamodule: SampleDataModule

    def __init__(self, options: Options, base: Settings) -> None:
        self.command = command = options.command
        files = [f"--config={path}" for config in options.config for path in presets.resolve(config)]
        flags = [f"--ckpt_path={path}" for path in options.ckpt_path]
        flags += ["--help" if flag == "--help_all" else flag for flag in options.flags]
        console.mute(not slurm.is_first_process())
        hardware.reuse_freed_memory()
        super().__init__(
            Model,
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
        # They are added in `instantiate_trainer`, among those that have no settings.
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
        self.settings: Settings = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        self.run_dir = slurm.own_folder(Path(self.config.run_dir).expanduser())

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        groups = self.config_init
        ours = [groups.finetuning, History(), groups.evaluation, groups.get("explanations"), Report(), groups.wandb]
        users = groups.trainer.callbacks or []
        callbacks = [*(users if isinstance(users, list) else [users]), *filter(None, ours), groups.checkpoints]
        # The stages say how long to train.
        arguments: Settings = {"max_epochs": -1 if groups.trainer.max_epochs is None else groups.trainer.max_epochs}
        arguments["logger"] = groups.wandb.loggers(groups.trainer.logger, self.run_dir)
        try:
            arguments |= hardware_settings(groups.trainer, self.model, on_login_node=self.command == "check")
            trainer = super().instantiate_trainer(callbacks=callbacks, default_root_dir=self.run_dir, **arguments)
        except (ValueError, RuntimeError, ImportError, MisconfigurationException) as error:
            raise UserError(f"The trainer cannot start: {error}") from error
        if self.command != "check":
            slurm.require_one_task_a_device(trainer.num_devices, trainer.num_nodes)
        return trainer

    @property
    def job(self) -> AnyJob:
        return create_job(self.trainer, self.model, self.datamodule)


def checkpoint_in(options: Options) -> checkpoints.Checkpoint | None:
    """The checkpoint that the flags or their config files name. Its settings must be known before parsing."""
    paths = options.ckpt_path
    for config in reversed(options.config):
        try:
            content = yaml.safe_load(presets.resolve(config)[-1].read_bytes())
        except yaml.YAMLError as error:
            raise UserError(f"{config} is not valid YAML: {' '.join(str(error).split())}") from error
        if not paths and isinstance(content, dict) and content.get("ckpt_path"):
            paths = [content["ckpt_path"]]
    return checkpoints.load(Path(paths[-1]).expanduser()) if paths else None
