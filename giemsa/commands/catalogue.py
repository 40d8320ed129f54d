"""The commands and their main options, declared once. They give `--help` at once, since no library is imported."""

import difflib
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from giemsa.commands import presets
from giemsa.errors import UserError
from giemsa.runs.members import MAX_MEMBERS

_OTHER_SETTINGS = """
Every other setting:
  --print_config                 Show the full config, and stop.
  --data.help CLASS              Settings of CellImages, AnnotatedFields or ClinicalTable.
  --model.help CLASS             Settings of ImageClassifier, FieldClassifier or ClinicalEnsembles.
  --explanations.help CLASS      Settings of ImageExplanations or TableExplanations.
  --optimizer.help CLASS         Settings of a torch optimiser, such as SGD; --lr_scheduler.help likewise.
  --help_all                     Those of the trainer, fine-tuning, evaluation, checkpoints and W&B."""


class Option:
    """A flag and its line of help. With `parsing`, argparse reads it; without, LightningCLI does."""

    def __init__(self, flag: str, value: str, text: str, *aliases: str, **parsing: Any) -> None:
        self.names, self.usage, self.text, self.parsing = (flag, *aliases), f"{flag} {value}".strip(), text, parsing


@dataclass
class Command:
    module: str
    purpose: str
    synopsis: str
    options: list[Option]
    has_trainer: bool = True
    # Why it refuses several checkpoints; None if they are an ensemble.
    why_one_checkpoint: str | None = "Only predict and test take several, as an ensemble. Run it for each model."


def _config(text: str) -> Option:
    return Option("--config", "NAME|FILE", text, "-c", action="append", default=[])


def _checkpoint(text: str = "A run's checkpoints/best.ckpt.", **parsing: Any) -> Option:
    return Option("--ckpt_path", "CKPT", text, action="extend", nargs="+", default=[], **parsing)


_SAMPLES = Option("--explanations.samples", "N", "How many cases to explain; 0 turns it off.")
_SUBGROUPS = Option("--data.subgroups", "LIST", "Give the metrics for each, such as '[site, sex, age<5]'.")
_TRAINING = [
    _config("A preset, an overlay or a YAML file. Repeat it: later ones override."),
    Option("--data.path", "DATA", "Class folders, a zip, a manifest, annotated fields, or a clinical table."),
    Option("--data.also", "LIST", "For whole fields: further sources, such as '[cells, healthy_fields]'."),
    Option("--data.only_parasites_boxed", "B", "Cells without a box are healthy: true, or '{north: true}'."),
    Option("--data.unlabelled", "LIST", "For thin smears: photographs that nobody has judged, to learn from too."),
    Option("--data.corrections", "FILE", "What a report's review saved. With adapt, it replaces the boxes."),
    Option("--run_dir", "RUN", "Where everything goes (default: runs/<config>)."),
    Option("--data.patient_pattern", "REGEX", "Where the patient is in a file's name, such as '^([^_]+)_'."),
    Option("--data.target", "COLUMN", "The clinical table's target."),
    Option("--data.classes", "LIST", "Its classes to keep, or to merge as in '{yes: [mild, severe], no: [none]}'."),
    Option("--data.features", "LIST", "Its columns to learn from, such as '[age, wbc..platelets]'."),
    _SUBGROUPS,
    Option("--data.hold_out", "COLUMN=VALUE", "Test on one site, or on a period as in 'date>=2021-06'."),
    Option("--data.folds_by", "COLUMN", "Cross-validate with each site as a fold."),
    Option("--data.folds", "K", "Cross-validate by patient, over this many folds."),
    Option("--data.fold", "I", "The fold to test on, from 0."),
    Option("--data.splits", "FILE", "Keep the split of an earlier run's splits.csv."),
    _SAMPLES,
    Option("--wandb.mode", "online", "Log to W&B as it goes; by default it is offline."),
    _checkpoint("Start from a trained model; goes with --config adapt or finetune."),
]
_OUTPUT = [
    Option("--run_dir", "OUT", "Where the results go (default: a new folder in runs/)."),
    _config("A YAML file of further settings."),
]
_SCORING = [_checkpoint(), *_OUTPUT]
_ENSEMBLE = [_checkpoint(f"A run's checkpoints/best.ckpt, or up to {MAX_MEMBERS} of them as an ensemble."), *_OUTPUT]
COMMANDS = {
    "fit": Command(
        "fit",
        "Train, calibrate, test, explain and report. Run again, it resumes.",
        "--config PRESET [--data.path DATA] [--run_dir RUN]",
        _TRAINING,
    ),
    "validate": Command(
        "score",
        "Repeat the validation of training on a trained model. The test split is not scored.",
        "--ckpt_path CKPT [--run_dir OUT]",
        _SCORING,
    ),
    "test": Command(
        "score",
        "Score a trained model on its own test split, or on other labelled data.",
        "--ckpt_path CKPT [CKPT ...] [--data.path OTHER] [--run_dir OUT]",
        [
            *_ENSEMBLE,
            Option("--data.path", "OTHER", "Score all of this data. Patients that the model trained on are refused."),
            Option("--data.local_patients", "N", "Recalibrate on N of its patients, and score the others."),
            _SUBGROUPS,
            _SAMPLES,
        ],
        why_one_checkpoint=None,
    ),
    "predict": Command(
        "score",
        "Call new images or rows.",
        "--ckpt_path CKPT [CKPT ...] --data.path DATA [--run_dir OUT]",
        [*_ENSEMBLE, Option("--data.path", "DATA", "A folder, a zip, a manifest, one image, or a table.")],
        why_one_checkpoint=None,
    ),
    "diagnose": Command(
        "diagnose",
        "From photographs of smears to a result for each patient. Run again, it resumes.",
        "--data.path PHOTOS [--ckpt_path CKPT] [--data.controls HEALTHY] [--run_dir OUT]",
        [
            _checkpoint("A run's checkpoints/best.ckpt (default: giemsa's own model for thin smears)."),
            *_OUTPUT,
            Option("--data.path", "PHOTOS", "A folder for each patient, a zip of that, a manifest, or one photograph."),
            Option("--data.controls", "HEALTHY", "The same, of people without malaria from this laboratory."),
            Option("--data.corrections", "FILE", "Count again with the file that the report's review saved."),
            Option(
                "--boxes",
                "FORMAT",
                "Write what was found for an annotation tool: coco, yolo, cvat, label_studio or geojson.",
                type=lambda name: name.lower().replace("-", "_").replace(" ", "_"),
                choices=["coco", "yolo", "cvat", "label_studio", "geojson"],
            ),
            _SUBGROUPS,
        ],
        why_one_checkpoint="A patient's counts are corrected with the false-alarm rate and the sensitivity that one "
        "model measured on its validation cells, and those do not hold for an ensemble.",
    ),
    "explain": Command(
        "score",
        "Explain cases with every method, and check the methods.",
        "--ckpt_path CKPT [--data.path DATA] [--run_dir OUT]",
        [
            *_SCORING,
            Option("--data.path", "DATA", "What to explain, labelled or not (default: the run's test split)."),
            Option("--explanations.samples", "N", "How many cases."),
            Option("--explanations.patients", "LIST", "For a table: whom to explain one by one, such as '[12, 40]'."),
        ],
    ),
    "export": Command(
        "export",
        "Write a model as one ONNX file, or as a checkpoint without patient data, with a model card.",
        "--ckpt_path CKPT --output model.onnx|shared.ckpt [--int8]",
        [
            _checkpoint(required=True),
            Option("--output", "FILE", "An .onnx or a .ckpt file; the model card goes beside it.", required=True),
            Option(
                "--int8",
                "",
                "Quantise an image model's ONNX file, unless that costs over 0.5 points of sensitivity or specificity.",
                action="store_true",
            ),
            Option("--data.path", "DATA", "For --int8, where the training data is, if it has moved.", dest="data"),
        ],
        has_trainer=False,
    ),
    "compare": Command(
        "compare",
        "Compare runs on their test patients, and pool the folds of one config.",
        "RUN [RUN ...] [--run_dir OUT]",
        [
            Option("runs", "", "Folders of a fit or a test, or folders that hold such folders.", nargs="+"),
            Option("--run_dir", "OUT", "Where the comparison goes (default: a new folder in runs/).", default=None),
            Option(
                "--wandb.mode",
                "MODE",
                "offline (the default), online or disabled.",
                dest="mode",
                choices=["offline", "online", "disabled"],
                default="offline",
            ),
            Option("--wandb.project", "NAME", "The W&B project.", dest="project"),
            Option("--wandb.entity", "NAME", "The W&B team or user.", dest="entity"),
        ],
        has_trainer=False,
    ),
    "check": Command(
        "check",
        "Before a cluster job: fetch weights and data, and find what would waste the slot.",
        "--config PRESET [--data.path DATA] [--run_dir RUN]",
        _TRAINING,
    ),
}


def help_for(name: str, flags: list[str]) -> str | None:
    """The text that these arguments ask for, or None if they ask for work."""
    if name == "--version":
        return f"giemsa {version('giemsa')}"
    if name in ("--help", "-h"):
        listed = _listed({name: command.purpose for name, command in COMMANDS.items()}, 10)
        return f"usage: giemsa COMMAND [--help]\n\n{listed}\n\nWith no data at hand, try: giemsa fit --config demo"
    if name not in COMMANDS:
        close = difflib.get_close_matches(name, COMMANDS, n=1)
        raise UserError(f"'{name}' is not a command. Use {close[0] if close else 'one of ' + ', '.join(COMMANDS)}.")
    if not {"--help", "-h"} & set(flags):
        return None
    command = COMMANDS[name]
    options = _listed({option.usage: option.text for option in command.options}, 31)
    text = f"usage: giemsa {name} {command.synopsis}\n\n{command.purpose}\n\n{options}"
    if command.options is _TRAINING:
        text += f"\n\nPresets:\n{_listed(presets.presets(), 21)}"
        text += f"\n\nOverlays, given after a preset:\n{_listed(presets.overlays(), 21)}"
    return f"{text}\n{_OTHER_SETTINGS}" if command.has_trainer else text


def _listed(items: dict[str, str], width: int) -> str:
    return "\n".join(f"  {name:<{width}}{text}" for name, text in items.items())
