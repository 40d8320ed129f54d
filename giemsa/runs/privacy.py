"""Which settings may be shared: all but paths, patients and secrets, at any depth."""

import os
import re
from collections.abc import Mapping
from typing import Any

from giemsa.spelling import means_unknown

# Private in these groups, whatever they hold.
_PRIVATE = {
    "data": (
        *("path", "also", "class_names", "patient_pattern", "controls", "local_patients", "splits", "corrections"),
        *("hold_out", "subgroups", "drop", "unlabelled"),
    ),
    "explanations": ("patients",),
}
_PRIVATE_NAME = re.compile(
    r"(^|_)(path|dir|dirpath|directory|file|filename|filepath|folder|root|ckpt|patient|patient_id|patient_pattern"
    r"|api_key|password|secret)s?$"
)
_PATH = re.compile(
    r"^([/~\\]|\.\.?[/\\]|[A-Za-z]:[/\\])|\w:/"
    r"|\.(ckpt|pth?|safetensors|onnx|[ct]sv|xlsx?|json|ya?ml|txt|zip|png|jpe?g|tiff?)$",
    re.IGNORECASE,
)
# The trainer's callbacks, loggers and profilers can be anyone's, and any text of theirs may be a folder or a patient.
_HARMLESS_TEXT = ("class_path", "monitor", "mode", "interval", "logging_interval", "annealing_strategy", "log_model")
_ARGUMENTS = frozenset(("init_args", "dict_kwargs"))


def without_private(settings: Mapping[str, Any]) -> dict[str, Any]:
    shared = _filtered(dict(settings), "", ())
    for group, names in _PRIVATE.items():
        if isinstance(arguments := shared.get(group), dict):
            for name in names:
                arguments.get("init_args", arguments).pop(name, None)
    data = shared["data"].get("init_args", {}) if isinstance(shared.get("data"), dict) else {}
    # Its keys are paths.
    if isinstance(data.get("only_parasites_boxed"), dict):
        del data["only_parasites_boxed"]
    if data.get("missing") is not None:
        data["missing"] = _usual_codes(data["missing"])
    return shared


def _usual_codes(missing: Any) -> Any:
    """Any other text may be a name, given as missing in order to hide it."""
    if isinstance(missing, dict):
        return {column: _usual_codes(codes) for column, codes in missing.items()}
    codes = missing if isinstance(missing, list) else [missing]
    return [code for code in codes if means_unknown(str(code)) or re.fullmatch(r"[-+\d.,]{1,7}", str(code))]


def _filtered(value: Any, name: str, within: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        within = (*within, name)
        return {
            key: _filtered(part, str(key), within)
            for key, part in value.items()
            if not _is_private(part, str(key), within)
        }
    if isinstance(value, list | tuple):
        return [_filtered(part, name, within) for part in value if not _is_private(part, name, within)]
    return value


def _is_private(value: object, name: str, within: tuple[str, ...]) -> bool:
    is_foreign = "trainer" in within and not _ARGUMENTS.isdisjoint(within)
    if name == "class_path" or value is None:
        return False
    if is_foreign and _may_name_something(value, name):
        return True
    # A number under such a name is a count, as in `cells_per_patient`.
    if _PRIVATE_NAME.search(name) and isinstance(value, str | list | tuple):
        return True
    return isinstance(value, os.PathLike) or (isinstance(value, str) and _is_path(value))


def _may_name_something(value: object, name: str) -> bool:
    has_free_keys = isinstance(value, dict) and "class_path" not in value and name not in _ARGUMENTS
    return "patient" in name or has_free_keys or (isinstance(value, str) and name not in _HARMLESS_TEXT)


def _is_path(text: str) -> bool:
    # A slash alone proves nothing, since metrics, columns and backbones have them too.
    return bool(_PATH.search(text)) or ("/" in text and os.path.exists(text))  # noqa: PTH110 (it never raises)
