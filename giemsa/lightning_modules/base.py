"""What makes a checkpoint the whole model."""

from abc import ABC, abstractmethod
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from lightning import LightningModule

from giemsa import checkpoint as checkpoints
from giemsa.batches import Batch
from giemsa.checkpoint import Checkpoint
from giemsa.evaluation.decision import Decision
from giemsa.provenance import Provenance


class Classifier(LightningModule, ABC):
    """A model that carries its classes, its calibration and the record of its data."""

    def __init__(self) -> None:
        super().__init__()
        self.classes: list[str] = []
        self.decision = Decision()
        self.provenance: Provenance | None = None
        # Training samples that SHAP and LIME compare with.
        self.background: Any = None
        # The settings that `test`, `predict` and `explain` start from, and those of them that are not shared.
        self.run_config: dict[str, Any] = {}
        self.private_config: dict[str, Any] = {}
        # Counts and test metrics, for the model card.
        self.card: dict[str, Any] = {}

    @property
    @abstractmethod
    def title(self) -> str:
        """A few words that name the model."""

    @abstractmethod
    def predict_step(self, batch: Batch, batch_idx: int = 0) -> Batch:
        """`logits` (N x classes) in full precision, and whatever else the reports use."""

    @abstractmethod
    def learn_about(self, data: Any) -> None:
        """Take from the data module what training needs."""

    @abstractmethod
    def own_state(self) -> dict[str, Any]:
        """What the subclass needs beyond its weights, in plain types and tensors."""

    @abstractmethod
    def restore_own_state(self, state: dict[str, Any]) -> None: ...

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:  # type: ignore[override]
        if isinstance(checkpoint_path, str | Path) and "://" not in str(checkpoint_path):
            checkpoints.require_whole(Path(checkpoint_path).expanduser())
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def test_step(self, batch: Batch, batch_idx: int) -> Batch:
        return self.predict_step(batch, batch_idx)

    def setup(self, stage: str) -> None:
        if stage == "fit":
            data = self.trainer.datamodule  # type: ignore[attr-defined]
            self.learn_about(data)
            self.classes, self.decision, self.card = list(data.classes), Decision(), {}
            self.remember(data)

    def remember(self, data: Any) -> None:
        """Add the data's training and validation samples to those that the model may not be tested on."""
        path = str(data.path) if data.path else None
        signatures = data.signatures(data.rows("train", "val"))
        self.provenance = (self.provenance or Provenance()).after_learning_from(data.samples, signatures, path)

    def restore(self, checkpoint: Checkpoint) -> None:
        self.on_load_checkpoint(checkpoint)
        self.load_state_dict(checkpoint["state_dict"])

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint[checkpoints.KEY] = {
            "format_version": checkpoints.FORMAT_VERSION,
            "config": self.run_config,
            "classes": self.classes,
            "decision": asdict(self.decision),
            "card": self.card,
            "model": self.own_state(),
            "private": {
                "provenance": vars(self.provenance) if self.provenance else None,
                "background": self.background,
                "config": self.private_config,
            },
        }

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        entry = checkpoint[checkpoints.KEY]
        private = entry["private"]
        self.classes, self.decision, self.card = entry["classes"], Decision(**entry["decision"]), entry["card"]
        self.provenance = checkpoints.provenance_of(checkpoint)
        self.background = private.get("background")
        if not self.run_config:
            self.run_config, self.private_config = entry["config"], private.get("config", {})
        self.restore_own_state(entry["model"])
