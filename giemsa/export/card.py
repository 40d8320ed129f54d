"""The model card: what someone who receives only the ONNX file must know."""

import json
import re
from typing import Any

from giemsa.evaluation.decision import Decision
from giemsa.evaluation.metrics import HEADLINE_METRICS
from giemsa.report.wording import SPLIT_TITLES, format_estimate, metric_title
from giemsa.runs.provenance import about_public_data
from giemsa.schema import Column

_ON_THE_CARD = (
    *("false_alarms", "false_alarms_a_field", *HEADLINE_METRICS),
    *("average_precision", "white_cell_f1", "calibration_error"),
)
_CLINICAL_EXAMPLE = """```python
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession("model.onnx")
values = np.full((1, {n_columns}), np.nan)  # One patient, of whom nothing is known yet.
values[0, 0] = 1.0  # Fill each position as the table above says.
probabilities = session.run(["probabilities"], {{"values": values}})[0]
```"""


def model_card(
    title: str, classes: list[str], decision: Decision, card: dict[str, Any], checks: list[str], input_note: str
) -> str:
    use = [
        "- Input `images`: uint8 RGB, N × height × width × 3, upright and of any size. The file resizes them.",
        *([f"- **{input_note}**"] if input_note else []),
        *_output(classes, decision, "microscopist"),
    ]
    limits = [
        "The figures hold for images like the training data. Another stain, microscope or crop can "
        "lower them: test on local patients first, with `giemsa test`.",
        "It calls single images, not patients.",
        "This file gives an answer for any picture, even a blank one or one without a cell. `giemsa predict` "
        "withholds such calls and refers images unlike the training data; this file does neither.",
    ]
    return _onnx_card(title, use, card, checks, limits)


def thick_card(title: str, decision: Decision, floor: float | None, card: dict[str, Any], checks: list[str]) -> str:
    white_cells = "It finds no white cells." if floor is None else f"A white cell is a peak from {floor:.4g} on."
    use = [
        "- Input `field`: uint8 RGB, height × width × 3. **It must be one thick smear as giemsa levels it: "
        "`giemsa.load(CHECKPOINT).scorer.film.prepare(photograph).pixels`. A plain photograph gives wrong answers.**",
        "- Input `places`: float32, N × 2. They are at least one x and y, in pixels of `field`.",
        "- Output `centres`: a map of parasites and one of white cells, from 0 to 1, with a value for each 2 × 2 "
        f"pixels. A proposed parasite is a peak from 0.03 on. {white_cells}",
        "- Output `probabilities`: that each place is a parasite. Run the file once for the peaks, and again with "
        f"those as `places`. Call a parasite from a probability of {decision.threshold:.8g} on.",
    ]
    limits = [
        "The figures hold for fields like the training data. Another stain or microscope can lower them: test on "
        "local patients first, with `giemsa test`.",
        "It calls places, not patients, and does not name the species.",
        "This file gives an answer for any picture. `giemsa diagnose` sets blank fields and thin smears aside, and "
        "allows for blur; this file does not.",
    ]
    return _onnx_card(title, use, card, checks, limits)


def clinical_card(
    title: str, classes: list[str], decision: Decision, card: dict[str, Any], checks: list[str], columns: list[Column]
) -> str:
    use = [
        *([f"- It predicts the column {_text(card['target'])}."] if card.get("target") else []),
        f"- Input `values`: float64, N × {len(columns)}, with a row for each patient and the columns below. "
        "Give a missing value as NaN. The file fills in, encodes and scales the values itself.",
        *_output(classes, decision, "clinician"),
        "- The file's metadata gives `classes`, `columns`, `threshold` and `refer_below` as JSON.",
        "",
        "| Position | Column | Values |",
        "|---|---|---|",
        *(f"| {position} | {_text(column.name)} | {_values(column)} |" for position, column in enumerate(columns)),
        "",
        _CLINICAL_EXAMPLE.format(n_columns=len(columns)),
    ]
    limits = [
        "The figures hold for patients like the training data. Another clinic, season or analyser can "
        "lower them: test on local patients first, with `giemsa test`.",
        "A missing number or yes/no answer counts as the training rows' median. A missing or unlisted category "
        "counts as none of the listed ones.",
        "This file gives an answer for any row, even an empty one or one in other units. `giemsa predict` refers "
        "rows that are out of range, incomplete or of an unseen category; this file does not.",
    ]
    return _onnx_card(title, use, card, checks, limits)


def metadata(classes: list[str], decision: Decision, **more: object) -> dict[str, str]:
    """What the ONNX file itself tells a program, with each value as JSON."""
    values = {"classes": classes, "threshold": decision.threshold, "refer_below": decision.refer_below, **more}
    return {name: json.dumps(value) for name, value in values.items()}


def _onnx_card(title: str, use: list[str], card: dict[str, Any], checks: list[str], limits: list[str]) -> str:
    prior = "Probabilities hold for the share of each class that they were calibrated for, which may not be a clinic's."
    sections = {
        "Use": use,
        "Data and results": _results(card) if card else ["This checkpoint was never calibrated or tested."],
        "Checks of this file": [f"- {check}" for check in checks],
        "Limits": [f"- {limit}" for limit in (*limits, prior)],
    }
    return _markdown(f"Malaria classifier: {title}", sections)


def _markdown(title: str, sections: dict[str, list[str]]) -> str:
    warning = "**For research only.** This is not a medical device, and must not guide anyone's diagnosis or treatment."
    parts = ["\n".join([f"## {heading}", *lines]) for heading, lines in sections.items()]
    return "\n\n".join([f"# {_text(title)}", warning, *parts]) + "\n"


def _output(classes: list[str], decision: Decision, expert: str) -> list[str]:
    call = (
        f"Call {_text(classes[1])} from a probability of {decision.threshold:.8g} on."
        if len(classes) == 2
        else "Call the likeliest class."
    )
    return [
        f"- Output `probabilities`: N × {len(classes)}, in the order {', '.join(map(_text, classes))}.",
        f"- {call} Refer a case to a {expert} when the call's probability is below {decision.refer_below}.",
    ]


def _values(column: Column) -> str:
    if column.kind != "number":
        return "; ".join(f"{code} = {_text(level)}" for code, level in enumerate(column.levels))
    unit = f"in {_text(column.unit)}" if column.unit else "in the training table's unit"
    return f"a number {unit}" + (", plausible from {:.10g} to {:.10g}".format(*column.bounds) if column.bounds else "")


def _results(card: dict[str, Any]) -> list[str]:
    scored = "test" if "test" in card["metrics"] else "val"
    columns, scores = card["counts"]["columns"], card["metrics"][scored]
    split = "by patient" if card["split_by"] == "patient" else "by image, so the scores may be optimistic"
    if card.get("unit") == "row" and not any(patients for patients, *_ in card["counts"]["rows"].values()):
        split = "by row, since the table named no patients"
    unit = " The classes are counted in places, and include the drawn fields'." * (card.get("unit") == "place")
    return [
        *(f"{line}\n" for line in about_public_data(card)),
        ("**The data was synthetic.** " if card["synthetic"] else "") + f"The split was {split}.{unit}",
        "",
        f"| Split | {' | '.join(map(_text, columns))} |",
        "|---" * (len(columns) + 1) + "|",
        *(f"| {name} | {' | '.join(map(str, counts))} |" for name, counts in card["counts"]["rows"].items()),
        "",
        f"| The checkpoint, on the {SPLIT_TITLES[scored]} split | Value (95% interval) |",
        "|---|---|",
        *(
            f"| {metric_title(name)} | {format_estimate(scores[name], name)} |"
            for name in _ON_THE_CARD
            if name in scores
        ),
    ]


def checkpoint_card(
    title: str, classes: list[str], decision: Decision | None, card: dict[str, Any], contents: list[str], command: str
) -> str:
    """For a checkpoint without patient data. `contents` lists what its kind of model keeps of the training data."""
    use = [f"- Give it to `giemsa {command}` or `giemsa test` as `--ckpt_path`, with your own `--data.path`."]
    if decision is not None:
        target = f" of the column {_text(card['target'])}" if card.get("target") else ""
        use.append(f"- The classes{target} are {', '.join(map(_text, classes))}.")
        if len(classes) == 2:
            use.append(f"- It calls {_text(classes[1])} from a probability of {decision.threshold:.4g} on.")
        use.append(f"- It marks a call for referral when its probability is below {decision.refer_below}.")
    kept = [
        "It holds no training image or row, no patient's id or hash, and no path. It does hold:",
        "",
        "- The trained model, its settings without paths or patients, and its counts and scores by split.",
        *(f"- {_text(line)}" for line in contents),
    ]
    limits = [
        "- The figures hold for data like the training data. Test it on local patients first, with `giemsa test`.",
        "- It cannot tell whether it was trained on the data that it is tested on, and it cannot run SHAP.",
        "- Any trained model can memorise parts of its data. This one was not trained with differential privacy.",
    ]
    sections = {
        "Use": use,
        "Data and results": _results(card) if card else ["This checkpoint holds no scores."],
        "What the file keeps of its training data": kept,
        "Limits": limits,
    }
    return _markdown(f"Malaria model: {title}", sections)


def _text(name: str) -> str:
    """Users' names stay text in Markdown."""
    return re.sub(r"([\\`*\[\]<>|!&~]|\b_|_\b)", r"\\\1", " ".join(name.split()))
