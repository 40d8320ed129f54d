"""The groups of settings, by the paths of their classes."""

from giemsa.commands import signatures

CALLBACKS = {
    "finetuning": "giemsa.callbacks.StagedFinetuning",
    "checkpoints": "giemsa.callbacks.Checkpoints",
    "evaluation": "giemsa.callbacks.Evaluation",
    "wandb": "giemsa.callbacks.Wandb",
}
WITH_FIXED_CLASS = {"trainer": "lightning.pytorch.trainer.trainer.Trainer", **CALLBACKS}
# A config chooses a subclass of each of these.
WITH_CHOSEN_CLASS = {
    "data": "giemsa.datamodules.SampleDataModule",
    "model": "giemsa.lightning_modules.Model",
    "explanations": "giemsa.callbacks.Explanations",
}
OTHER_SETTINGS = ("seed_everything", "run_dir", "ckpt_path", "optimizer", "lr_scheduler")
# These change how the rest is read.
PARSER_OPTIONS = ("help", "config", "print_config")
TOP_LEVEL = (*PARSER_OPTIONS, *OTHER_SETTINGS, *WITH_FIXED_CLASS, *WITH_CHOSEN_CLASS)


def own_class(group: str, name: object) -> str | None:
    """The path of giemsa's class that a config names for the group; None for any other class."""
    base = WITH_CHOSEN_CLASS[group]
    path = f"{name}" if "." in f"{name}" else f"{base.rpartition('.')[0]}.{name}"
    return path if path.startswith("giemsa.") and signatures.extends(path, base) else None


def all_settings() -> list[str]:
    """The flags of giemsa's own classes, without their dashes."""
    classes = list(WITH_FIXED_CLASS.items())
    for group, base in WITH_CHOSEN_CLASS.items():
        names = signatures.exported_by(base.rpartition(".")[0])
        classes += [(group, path) for name in names if (path := own_class(group, name))]
    return [
        *TOP_LEVEL,
        *(f"{group}.{name}" for group, path in classes for name in signatures.parameters_of(path) or ()),
    ]
