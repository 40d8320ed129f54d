"""Writing an export and its card over nothing but an earlier export that nobody has changed."""

import hashlib
from pathlib import Path

from giemsa.errors import UserError
from giemsa.files import replacing, write_text

_SEAL = "<!-- SHA-256 of the model and of the text above: "


def require_replaceable(output: Path) -> None:
    card = _card_beside(output)
    text, _, seal = card.read_bytes().rpartition(_SEAL.encode()) if card.is_file() else (b"", b"", b"")
    model_hash, card_hash, *rest = *seal.decode("latin-1").split(), "", ""
    if card.exists() and (card_hash != _hash(text) or rest != ["-->", "", ""]):
        raise _refusal(card)
    if output.exists() and not (output.is_file() and model_hash == _hash(output.read_bytes())):
        raise _refusal(output)


def write_export(output: Path, model: bytes, card_text: str) -> Path:
    """Returns the card's path. Its last line lets a later export recognise both files as giemsa's."""
    require_replaceable(output)
    card, card_text = _card_beside(output), f"{card_text}\n"
    with replacing(output) as partial:
        partial.write_bytes(model)
    write_text(card, f"{card_text}{_SEAL}{_hash(model)} {_hash(card_text.encode())} -->\n")
    return card


def _card_beside(output: Path) -> Path:
    """model.onnx and model.ckpt may lie side by side."""
    return output.with_suffix(".card.md" if output.suffix == ".onnx" else f"{output.suffix}.card.md")


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _refusal(path: Path) -> UserError:
    return UserError(f"{path} is not as giemsa wrote it, so it is not replaced. Move it, or give another --output.")
