"""LightningCLI with our callbacks as named groups."""

import json
import pkgutil
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar, Timer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from giemsa import checkpoint as checkpoints
from giemsa.callbacks import (
    Checkpoints,
    Evaluation,
    Explanations,
    History,
    Optimization,
    Report,
    StagedFinetuning,
    Wandb,
)
from giemsa.commands import presets
from giemsa.commands.options import Options
from giemsa.commands.parser import Parser, refuse_misplaced_nulls
from giemsa.commands.trainer_hardware import as_list, hardware_settings
from giemsa.datamodules.base import DataModule
from giemsa.datamodules.samples import SampleDataModule
from giemsa.errors import UserError
from giemsa.jobs.base import AnyJob, create_job
from giemsa.lightning_modules.base import Model
from giemsa.migration import migrate_checkpoint
from giemsa.paths import SHIPPED, checkpoint_file
from giemsa.runs import slurm
from giemsa.runs.files import RunFiles
from giemsa.runs.folder import FORMAT_VERSION, RunFolder
from giemsa.runs.migration import migrate_config
from giemsa.runs.settings import Settings
from giemsa.runtime import console, memory

_TRAINER_DEFAULTS = {
    "devices": 1,
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
}
_CALLBACK_GROUPS = {
    "finetuning": StagedFinetuning,
    "checkpoints": Checkpoints,
    "evaluation": Evaluation,
    "wandb": Wandb,
}
_OPTIMIZERS_RATE = "optimizer.init_args.lr"


class Session(LightningCLI):
    """The parsed command line, with its model, data, callbacks and trainer.

    `base` comes first, then the configs in their order, then the flags, wherever they stood on the line.
    """

    model: Model
    datamodule: SampleDataModule
    parser: Parser

    def __init__(self, options: Options, base: Settings) -> None:
        self.options, self.command = options, options.command
        files = [f"--config={_up_to_date(path)}" for config in options.config for path in presets.resolve(config)]
        flags = [f"--ckpt_path={path}" for path in options.ckpt_path]
        flags += ["--help" if flag == "--help_all" else flag for flag in options.flags]
        console.mute(not slurm.is_first_process())
        memory.reuse_freed_memory()
        super().__init__(
            Model,
            DataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            trainer_defaults=_TRAINER_DEFAULTS,
            seed_everything_default=42,
            parser_class=Parser,
            parser_kwargs={"prog": f"giemsa {options.command}"},
            args=[f"--config={json.dumps(base, ensure_ascii=False)}", *files, *flags],
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )
        console.mute(not self.trainer.is_global_zero)
        paths = [" ".join(words) for words in options.data_paths()]
        if len(set(paths)) > 1:
            console.say(
                f"--data.path is repeated, and only the last is used: {paths[-1]}. "
                "One manifest can list several folders."
            )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--run_dir", type=str, help="The folder that everything goes into.")
        parser.add_argument(
            "--ckpt_path", type=str | list[str] | None, help="The trained model to use, or to start from."
        )
        for group, callback in _CALLBACK_GROUPS.items():
            parser.add_lightning_class_args(callback, group)
        parser.add_lightning_class_args(Explanations, "explanations", subclass_mode=True, required=False)
        parser.add_optimizer_args()
        parser.add_lr_scheduler_args()
        # They are added in `instantiate_trainer`, among those that have no settings.
        parser.callback_keys.clear()

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        options = self.options
        for group, example in (("optimizer", "SGD"), ("lr_scheduler", "StepLR")):
            names_class = options.values_of(f"--{group}", f"--{group}.class_path", f"--{group}.help")
            if options.sets(f"--{group}.") and not (names_class or options.in_configs(group)):
                raise UserError(f"A setting of --{group} needs its class first, as in --{group} {example}.")
        names_optimizer = options.sets("--optimizer") or options.in_configs("optimizer")
        if names_optimizer and (options.sets("--print_config") or not options.asks_for_help):
            # An optimiser's default rate must not replace the preset's, so it is told from one that was given.
            given = parser.parse_args([arg for arg in args if not arg.startswith("--print_config")], defaults=False)
            self.parser.not_dumped = () if _OPTIMIZERS_RATE in given else (_OPTIMIZERS_RATE,)
        super().parse_arguments(parser, args)

    def before_instantiate_classes(self) -> None:
        refuse_misplaced_nulls(self.config, {"trainer": Trainer, **_CALLBACK_GROUPS})
        if self.config.seed_everything is False:
            raise UserError("A run needs a seed, for its split and for resuming. Give --seed_everything a number.")
        if self.config.trainer.max_epochs == 0 or self.config.trainer.max_steps == 0:
            raise UserError("With no epochs or steps there is nothing to train. To score a model, use giemsa test.")
        if self.config.trainer.default_root_dir is not None:
            raise UserError("Give the run's folder as --run_dir, not as --trainer.default_root_dir.")
        if self.config.trainer.enable_checkpointing is False or self.config.trainer.barebones:
            raise UserError(
                "A run needs its checkpoints and its log, so it takes neither enable_checkpointing false nor "
                "barebones. To try the code without saving, use --trainer.fast_dev_run true."
            )
        if self.config.trainer.model_registry is not None:
            raise UserError("giemsa uses no model_registry. Share a model through W&B, or see docs/formats.md.")
        self._make_paths_absolute()
        self.settings: Settings = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        self.run_dir = slurm.own_folder(Path(self.config.run_dir).expanduser())

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        groups = self.config_init
        optimization = Optimization(self._factory("optimizer"), self._factory("lr_scheduler"))
        ours = [groups.finetuning, optimization, History(), groups.evaluation, groups.get("explanations"), Report()]
        users = as_list(groups.trainer.callbacks)
        self._refuse_overruled(groups.trainer, users)
        callbacks = [*users, *filter(None, ours), groups.wandb, groups.checkpoints]
        # The stages say how long to train.
        arguments: Settings = {"max_epochs": -1 if groups.trainer.max_epochs is None else groups.trainer.max_epochs}
        arguments["logger"] = groups.wandb.loggers(groups.trainer.logger, self.run_dir)
        if groups.trainer.fast_dev_run:
            arguments["logger"] = DummyLogger()
        if any(isinstance(callback, ProgressBar) for callback in users):
            arguments["enable_progress_bar"] = True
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

    def _make_paths_absolute(self) -> None:
        """So the saved config works from any folder, and no path is taken for a setting that may be shared."""
        config = self.config
        if path := config.get("data.init_args.path"):
            config["data.init_args.path"] = _absolute(path)
        if config.ckpt_path and config.ckpt_path != SHIPPED:
            config.ckpt_path = _absolute(config.ckpt_path)
        if others := config.get("data.init_args.also"):
            config["data.init_args.also"] = [_absolute(other) for other in others]
        source, _, folder = str(config.get("model.init_args.backbone")).partition(":")
        if source.lower() == "local-dir" and folder:
            config["model.init_args.backbone"] = f"local-dir:{_absolute(folder)}"

    def _factory(self, group: str) -> partial[Any] | None:
        if not (chosen := self.config_init.get(group)):
            return None
        settings = {**chosen.get("init_args", Namespace()).as_dict(), **chosen.get("dict_kwargs", {})}
        given = {name: settings[name] for name in settings if f"{group}.init_args.{name}" not in self.parser.not_dumped}
        return partial(pkgutil.resolve_name(chosen.class_path), **given)

    def _refuse_overruled(self, asked: Namespace, callbacks: list[Callback]) -> None:
        """Settings that another one would silence."""
        if asked.max_time is not None and any(isinstance(callback, Timer) for callback in callbacks):
            raise UserError("Give --trainer.max_time or a Timer, not both.")
        for name in self.model.optimizer_settings if self.config.get("optimizer") else ():
            if self.options.sets(f"--model.{name}", f"--model.init_args.{name}"):
                raise UserError(
                    f"--optimizer replaces the model's own, which takes --model.{name}. Use --optimizer.{name}."
                )


def checkpoint_in(options: Options) -> checkpoints.Checkpoint | None:
    """Its settings must be known before parsing."""
    paths = options.checkpoint_paths()
    return migrate_checkpoint(checkpoints.load(checkpoint_file(paths[0]))) if paths else None


def _up_to_date(config: Path) -> str:
    """Its path; or, for the config of a run folder in an earlier format, its migrated content."""
    files = RunFiles(config.parent)
    if config != files.config or (state := RunFolder(files).state) is None or state.format_version == FORMAT_VERSION:
        return str(config)
    return json.dumps(migrate_config(presets.read(config), state.format_version), ensure_ascii=False)


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())
