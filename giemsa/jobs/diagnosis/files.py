"""The files of a `diagnose` run."""

from pathlib import Path
from typing import TypedDict

from giemsa.runs.files import RunFiles


class DiagnosisFiles(RunFiles):
    def __init__(self, root: Path | str) -> None:
        super().__init__(root)
        self.objects, self.fields = self.root / "objects.csv", self.root / "fields.csv"
        self.controls, self.suspects = self.root / "controls.csv", self.root / "suspects.csv"
        self.desk = self.root / "review.json"

    @property
    def pictures(self) -> Path:
        return self.root / "pictures"

    @property
    def boxes(self) -> Path:
        return self.root / "boxes"

    @property
    def verdicts(self) -> Path:
        """It is the user's to edit or to delete, so it is not in the ledger."""
        return self.root / "verdicts.csv"

    @property
    def lasting(self) -> tuple[Path, ...]:
        """A picture is drawn once, and removed when no page shows it any more. A tool may still use the boxes."""
        return (*super().lasting, self.pictures, self.boxes)

    def is_for_editing(self, path: Path) -> bool:
        return path.is_relative_to(self.boxes)


class DiagnosisSummary(TypedDict):
    model: str
    batch: str
    date: str
    controls: int
    # Patients whose slides look like those that the model was validated on.
    from_known_laboratories: int
    # The lowest, the median and the highest share of a control's cells that were called infected.
    false_alarms: list[float]
    about_the_review: list[str]
    caveats: list[str]
    hardware: str
