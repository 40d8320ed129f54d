"""Presets and overlays by name."""

from pathlib import Path

from giemsa.errors import UserError

FOLDER = Path(__file__).parents[1] / "configs"


def described(folder: Path) -> dict[str, str]:
    """Each config's name, and the comment on its first line."""
    return {path.stem: path.read_text().partition("\n")[0].removeprefix("# ") for path in sorted(folder.glob("*.yaml"))}


def presets() -> dict[str, str]:
    return described(FOLDER)


def overlays() -> dict[str, str]:
    return described(FOLDER / "overlays")


def none_given() -> UserError:
    return UserError(f"Start with a preset, as in --config cells. The presets are: {', '.join(presets())}.")


def resolve(config: str) -> list[Path]:
    """The files that a `--config` stands for. The study's presets build on the recipe that they share."""
    if config in presets():
        shared = [FOLDER / "shared" / "study.yaml"] if presets()[config].startswith("The study's") else []
        return [*shared, FOLDER / f"{config}.yaml"]
    if config in overlays():
        return [FOLDER / "overlays" / f"{config}.yaml"]
    if not Path(config).expanduser().is_file():
        raise UserError(
            f"--config {config} is neither a file nor a preset.\n"
            f"  Presets: {', '.join(presets())}\n  Overlays: {', '.join(overlays())}"
        )
    return [Path(config).expanduser()]
