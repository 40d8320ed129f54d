"""`giemsa export`."""

from importlib.util import find_spec
from pathlib import Path

from giemsa.commands.options import Options
from giemsa.commands.score import open_session
from giemsa.errors import UserError
from giemsa.export.output import require_replaceable, write_export
from giemsa.export.shared_checkpoint import write_shared_checkpoint
from giemsa.paths import checkpoint_file
from giemsa.runtime.console import say


def run(options: Options) -> None:
    output, source = Path(options.output).expanduser(), checkpoint_file(options.ckpt_path[0])
    if output.suffix not in (".onnx", ".ckpt"):
        raise UserError("--output must end in .onnx, or in .ckpt for a checkpoint without patient data.")
    if output.exists() and source.exists() and output.samefile(source):
        raise UserError(f"--output is the checkpoint itself: {output}. Give another.")
    require_replaceable(output)
    options.flags = ["--trainer.accelerator=cpu"]
    remarks, card = (_to_onnx if output.suffix == ".onnx" else _to_checkpoint)(options, output)
    say("\n".join([*remarks, f"Model: {output} ({output.stat().st_size / 1e6:.1f} MB)", f"Model card: {card}"]))


def _to_onnx(options: Options, output: Path) -> tuple[list[str], Path]:
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError("Export to ONNX needs the export extra. In the checkout: pip install '.[export]'.")
    options.flags += [f"--data.path={options.data}", "--data.own_split=true"] if options.data else []
    exported = open_session(options).job.export(options.int8)
    return exported.checks, write_export(output, exported.onnx, exported.card)


def _to_checkpoint(options: Options, output: Path) -> tuple[list[str], Path]:
    if options.int8 or options.data:
        raise UserError("--int8 and --data.path are for an ONNX file. A checkpoint is shared as it predicts.")
    card = write_shared_checkpoint(open_session(options).model, output)
    return ["The card lists all that the file keeps of the training data. Read it before you share them."], card
