"""`giemsa export`."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from giemsa.commands.arguments import Arguments
from giemsa.commands.score import open_session
from giemsa.console import say
from giemsa.errors import UserError
from giemsa.explain import Subject
from giemsa.export import checks
from giemsa.export.card import model_card
from giemsa.files import replacing, write_text
from giemsa.lightning_modules import ImageClassifier

_CALIBRATION_IMAGES = 512


def run(command: str, flags: list[str]) -> None:
    parser = Arguments(command)
    parser.add_argument("--ckpt_path", required=True)
    parser.add_argument("--output", required=True, type=lambda text: Path(text).expanduser())
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--data.path", dest="data")
    options = parser.parse_args(flags)
    if options.output.suffix != ".onnx":
        raise UserError("--output must end in .onnx.")
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError("Export needs the export extra. In the checkout: pip install '.[export]'.")
    moved = [f"--data.path={options.data}", "--data.own_split=true"] if options.data else []
    session, _ = open_session(command, [f"--ckpt_path={options.ckpt_path}", "--trainer.accelerator=cpu", *moved])
    model, data = session.model, session.datamodule
    if not isinstance(model, ImageClassifier):
        raise UserError("Only image models export to ONNX. Use a clinical model with giemsa predict.")
    if options.int8:
        data.load(model, "test")
        if not (len(data.rows("train")) and len(data.rows("val"))):
            raise UserError(
                "--int8 needs the run's training and validation images, and this checkpoint's data lacks them."
            )

    import onnx

    from giemsa.export import graph

    subject = Subject(model, model.decision.scale, model.decision.shift)
    random = np.random.default_rng(0)
    # A shared checkpoint has no training images, so it is checked on noise.
    shape = (7, model.image_size, model.image_size, 3)
    examples = (
        random.integers(256, size=shape, dtype=np.uint8) if model.background is None else model.background.numpy()
    )
    say("Exporting")
    # The exporter and the quantiser talk at length about their own workings.
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            exported = graph.to_onnx(subject, model.image_size)
            fp32 = graph.Runner(exported)
            gaps = checks.require_agreement(fp32, subject, examples)
            results = [
                f"In fp32 its probabilities are within {gap:.1e} of the checkpoint's, on images {name}."
                for name, gap in gaps.items()
            ]
            if options.int8:
                pixels, validation = data.pixels.array, data.rows("val")  # type: ignore[attr-defined]
                exported = graph.quantised(
                    exported, pixels[random.permutation(data.rows("train"))[:_CALIBRATION_IMAGES]]
                )
                calls = (
                    model.decision.calls(runner.on_rows(pixels, validation))
                    for runner in (fp32, graph.Runner(exported))
                )
                losses = checks.require_little_loss(data.class_indices()[validation], *calls)
                results += [
                    f"In int8, validation {name} changes by {-100 * loss + 0:+.2f} points."
                    for name, loss in losses.items()
                ]
    finally:
        logging.disable(logging.NOTSET)
    metadata = {
        "classes": model.classes,
        "threshold": model.decision.threshold,
        "refer_below": model.decision.refer_below,
    }
    onnx.helper.set_model_props(exported, {name: json.dumps(value) for name, value in metadata.items()})
    with replacing(options.output) as partial:
        partial.write_bytes(exported.SerializeToString())
    card = options.output.with_suffix(".card.md")
    write_text(card, model_card(model.title, model.classes, model.decision, model.card, results))
    say(
        "\n".join(
            [*results, f"Model: {options.output} ({options.output.stat().st_size / 1e6:.1f} MB)", f"Model card: {card}"]
        )
    )
