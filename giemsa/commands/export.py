"""`giemsa export`."""

from importlib.util import find_spec
from pathlib import Path

from giemsa.commands.options import Options
from giemsa.commands.score import open_session
from giemsa.errors import UserError
from giemsa.export.output import require_replaceable, write_export
from giemsa.runtime.console import say


def run(options: Options) -> None:
    output = Path(options.output).expanduser()
    if output.suffix != ".onnx":
        raise UserError("--output must end in .onnx.")
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError("Export needs the export extra. In the checkout: pip install '.[export]'.")
    require_replaceable(output)
    moved = [f"--data.path={options.data}", "--data.own_split=true"] if options.data else []
    options.flags = ["--trainer.accelerator=cpu", *moved]
    exported = open_session(options).job.export(options.int8)
    card = write_export(output, exported.onnx, exported.card)
    say("\n".join([*exported.checks, f"Model: {output} ({len(exported.onnx) / 1e6:.1f} MB)", f"Model card: {card}"]))
