"""The model card: what someone who receives only the ONNX file must know."""

import re
from typing import Any

from giemsa.evaluation.decision import Decision
from giemsa.evaluation.metrics import HEADLINE_METRICS
from giemsa.report.wording import METRIC_TITLES, format_estimate


def model_card(title: str, classes: list[str], decision: Decision, card: dict[str, Any], checks: list[str]) -> str:
    call = (
        f"Call {_text(classes[1])} from a probability of {decision.threshold:.4g} on."
        if len(classes) == 2
        else "Call the likeliest class."
    )
    lines = [
        f"# Malaria classifier: {_text(title)}",
        "",
        "**For research only.** This is not a medical device, and must not guide anyone's diagnosis or treatment.",
        "",
        "## Use",
        "- Input `images`: uint8 RGB, N × height × width × 3, upright and of any size. The file resizes them.",
        f"- Output `probabilities`: N × {len(classes)}, in the order {', '.join(map(_text, classes))}.",
        f"- {call} Refer a case to a microscopist when the call's probability is below {decision.refer_below}.",
        "",
        "## Data and results",
        *(_results(card) if card else ["This checkpoint was never calibrated or tested."]),
        "",
        "## Checks of this file",
        *(f"- {check}" for check in checks),
        "",
        "## Limits",
        "- The figures hold for images like the training data. Another stain, microscope or crop can "
        "lower them: test on local patients first, with `giemsa test`.",
        "- Probabilities reflect the share of each class in the validation data, which is rarely that in a clinic.",
        "- It calls single images, not patients.",
        "- This file gives an answer for any picture, even a blank one or one without a cell. `giemsa predict` "
        "withholds such calls and refers images unlike the training data; this file does neither.",
    ]
    return "\n".join(lines) + "\n"


def _results(card: dict[str, Any]) -> list[str]:
    columns, test = card["counts"]["columns"], card["metrics"]["test"]
    split = "by patient" if card["split_by"] == "patient" else "by image, so the scores may be optimistic"
    return [
        ("**The data was synthetic.** " if card["synthetic"] else "") + f"The split was {split}.",
        "",
        f"| Split | {' | '.join(map(_text, columns))} |",
        "|---" * (len(columns) + 1) + "|",
        *(f"| {name} | {' | '.join(map(str, counts))} |" for name, counts in card["counts"]["rows"].items()),
        "",
        "| The checkpoint, on the test split | Value (95% interval) |",
        "|---|---|",
        *(
            f"| {METRIC_TITLES[name]} | {format_estimate(test[name], name)} |"
            for name in (*HEADLINE_METRICS, "calibration_error")
        ),
    ]


def _text(name: str) -> str:
    """Users' names stay text in Markdown."""
    return re.sub(r"([\\`*\[\]<>|!&~]|\b_|_\b)", r"\\\1", " ".join(name.split()))
