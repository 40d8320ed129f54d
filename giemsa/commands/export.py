"""`giemsa export`."""

from importlib.util import find_spec
from pathlib import Path

from giemsa.commands.arguments import Arguments
from giemsa.commands.score import open_session
from giemsa.console import say
from giemsa.errors import UserError
from giemsa.export.card import model_card
from giemsa.files import replacing, write_text
from giemsa.lightning_modules import ImageClassifier


def run(command: str, flags: list[str]) -> None:
    parser = Arguments(command)
    parser.add_argument("--ckpt_path", required=True, action="append")
    parser.add_argument("--output", required=True, type=lambda text: Path(text).expanduser())
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--data.path", dest="data")
    options = parser.parse_args(flags)
    if options.output.suffix != ".onnx":
        raise UserError("--output must end in .onnx.")
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError("Export needs the export extra. In the checkout: pip install '.[export]'.")
    moved = [f"--data.path={options.data}", "--data.own_split=true"] if options.data else []
    session, _ = open_session(
        command, [*(f"--ckpt_path={path}" for path in options.ckpt_path), "--trainer.accelerator=cpu", *moved]
    )
    model, data = session.model, session.datamodule
    if not isinstance(model, ImageClassifier):
        raise UserError("Only image models export to ONNX. Use a clinical model with giemsa predict.")
    if options.int8:
        data.load(model, "test")
        if not (len(data.rows("train")) and len(data.rows("val"))):
            raise UserError(
                "--int8 needs the run's training and validation images, and this checkpoint's data lacks them."
            )

    from giemsa.export.steps import checked_export

    say("Exporting")
    exported, results = checked_export(model, data if options.int8 else None)  # type: ignore[arg-type]
    with replacing(options.output) as partial:
        partial.write_bytes(exported)
    card = options.output.with_suffix(".card.md")
    write_text(card, model_card(model.title, model.classes, model.decision, model.card, results))
    say(
        "\n".join(
            [*results, f"Model: {options.output} ({options.output.stat().st_size / 1e6:.1f} MB)", f"Model card: {card}"]
        )
    )
