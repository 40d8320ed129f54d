"""`--help`, which answers at once because it imports nothing heavy."""

import difflib
from importlib.metadata import version

from giemsa.commands.presets import overlays, presets
from giemsa.errors import UserError

_SETTINGS = """
Every other setting:
  --print_config                 Show the full config, and stop.
  --data.help CLASS              Settings of CellImages or ClinicalTable.
  --model.help CLASS             Settings of ImageClassifier or ClinicalEnsembles.
  --explanations.help CLASS      Settings of ImageExplanations or TableExplanations.
  --help_all                     Those of the trainer, fine-tuning, evaluation, checkpoints and W&B."""
_TRAINING = """\
  --config NAME|FILE             A preset, an overlay or a YAML file. Repeat it: later ones override.
  --data.path DATA               Class folders, a zip, a manifest (path,label,patient), or a clinical table.
  --run_dir RUN                  Where everything goes (default: runs/<config>).
  --data.patient_pattern REGEX   Where the patient is in a file's name, such as '^([^_]+)_'.
  --data.target COLUMN           The clinical table's target.
  --data.folds K --data.fold I   Train one fold of a cross-validation by patient.
  --explanations.samples N       How many cases to explain; 0 turns it off.
  --wandb.mode online            Log to W&B as it goes; by default it is offline.
  --ckpt_path CKPT               Start from a trained model; goes with --config finetune."""
_SCORING = """\
  --ckpt_path CKPT               A run's checkpoints/best.ckpt.
  --run_dir OUT                  Where the results go (default: a new folder in runs/)."""

COMMANDS = {
    "fit": (
        "Train, calibrate, test, explain and report. Run again, it resumes.",
        "--config PRESET [--data.path DATA] [--run_dir RUN]",
        _TRAINING,
    ),
    "test": (
        "Score a trained model on its own test split, or on other labelled data.",
        "--ckpt_path CKPT [--data.path OTHER] [--run_dir OUT]",
        _SCORING
        + """
  --data.path OTHER              Score all of this data. Patients that the model trained on are refused.
  --data.local_patients N        Recalibrate on N of its patients, and score the others.
  --explanations.samples N       How many cases to explain; 0 turns it off.""",
    ),
    "predict": (
        "Call new images or rows.",
        "--ckpt_path CKPT --data.path DATA [--run_dir OUT]",
        _SCORING + "\n  --data.path DATA               A folder, a zip, a manifest, one image, or a table.",
    ),
    "explain": (
        "Explain cases with every method, and check the methods.",
        "--ckpt_path CKPT [--data.path DATA] [--run_dir OUT]",
        _SCORING
        + """
  --data.path DATA               What to explain, labelled or not (default: the run's test split).
  --explanations.samples N       How many cases.
  --explanations.patients LIST   For a table: whom to explain one by one, such as '[12, 40]'.""",
    ),
    "export": (
        "Write an image model as one ONNX file, with a model card.",
        "--ckpt_path CKPT --output model.onnx [--int8]",
        """\
  --ckpt_path CKPT               A run's checkpoints/best.ckpt.
  --output FILE                  The ONNX file; the model card goes beside it.
  --int8                         Quantise, unless that costs over 0.5 points of sensitivity or specificity.
  --data.path DATA               For --int8, where the training data is, if it has moved.""",
    ),
    "compare": (
        "Compare runs on their test patients, and pool the folds of one config.",
        "RUN [RUN ...] [--run_dir OUT]",
        """\
  RUN                            The folder of a fit or a test, or a folder of such folders.
  --run_dir OUT                  Where the comparison goes (default: a new folder in runs/).
  --wandb.mode MODE              offline (the default), online or disabled; also --wandb.project.""",
    ),
    "check": (
        "Before a cluster job: fetch weights and data, and find what would waste the slot.",
        "--config PRESET [--data.path DATA] [--run_dir RUN]",
        _TRAINING,
    ),
}


def help_for(command: str, flags: list[str]) -> str | None:
    """The text that these arguments ask for, or None if they ask for work."""
    if command == "--version":
        return f"giemsa {version('giemsa')}"
    if command in ("--help", "-h"):
        listed = _listed({name: purpose for name, (purpose, _, _) in COMMANDS.items()}, 10)
        return f"usage: giemsa COMMAND [--help]\n\n{listed}\n\nWith no data at hand, try: giemsa fit --config demo"
    if command not in COMMANDS:
        close = difflib.get_close_matches(command, COMMANDS, n=1)
        raise UserError(f"'{command}' is not a command. Use {close[0] if close else 'one of ' + ', '.join(COMMANDS)}.")
    if not {"--help", "-h"} & set(flags):
        return None
    purpose, synopsis, options = COMMANDS[command]
    text = f"usage: giemsa {command} {synopsis}\n\n{purpose}\n\n{options}"
    if options is _TRAINING:
        text += f"\n\nPresets:\n{_listed(presets(), 21)}\n\nOverlays, given after a preset:\n{_listed(overlays(), 21)}"
    return text if command in ("export", "compare") else f"{text}\n{_SETTINGS}"


def _listed(items: dict[str, str], width: int) -> str:
    return "\n".join(f"  {name:<{width}}{text}" for name, text in items.items())
