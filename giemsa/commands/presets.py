"""Presets and overlays by name."""

from pathlib import Path
from typing import Any

import yaml

from giemsa.errors import UserError

FOLDER = Path(__file__).parents[1] / "configs"
# Each preset in this folder adds its backbone to the study's recipe.
_STUDY = FOLDER / "study"
_STUDY_RECIPE = FOLDER / "shared" / "study.yaml"
DIAGNOSIS = FOLDER / "shared" / "diagnose.yaml"


def presets() -> dict[str, str]:
    return _descriptions(FOLDER) | _descriptions(_STUDY)


def overlays() -> dict[str, str]:
    return _descriptions(FOLDER / "overlays")


def none_given() -> UserError:
    return UserError(f"Start with a preset, as in --config cells. The presets are: {', '.join(presets())}.")


def resolve(config: str) -> list[Path]:
    """The files that a `--config` stands for."""
    for folder, base in ((FOLDER, []), (_STUDY, [_STUDY_RECIPE]), (FOLDER / "overlays", [])):
        if config in _descriptions(folder):
            return [*base, folder / f"{config}.yaml"]
    if not Path(config).expanduser().is_file():
        raise UserError(
            f"--config {config} is neither a file nor a preset.\n"
            f"  Presets: {', '.join(presets())}\n  Overlays: {', '.join(overlays())}"
        )
    return [Path(config).expanduser()]


def read(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def _descriptions(folder: Path) -> dict[str, str]:
    """Each config's name, and the comment on its first line."""
    return {path.stem: path.read_text().partition("\n")[0].removeprefix("# ") for path in sorted(folder.glob("*.yaml"))}
