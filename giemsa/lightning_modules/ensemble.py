"""Several trained classifiers that predict together."""

from collections.abc import Sequence
from typing import Any, cast

from giemsa.batches import Outputs
from giemsa.errors import UserError
from giemsa.inputs import EnsembleInputs
from giemsa.lightning_modules.base import Classifier, Model
from giemsa.runs.members import member_names, naming, require_member_count
from giemsa.runtime.cache import key_of


class Ensemble(Model):
    """Has each member score its own batch of the same samples. It is never trained or saved.

    Args:
        members: Trained classifiers of one kind, for the same classes.
        labels: What tells the members apart in messages, such as their files; by default, their titles.
    """

    job = "giemsa.jobs.ensemble.EnsembleJob"

    def __init__(self, members: Sequence[Model], labels: Sequence[str] | None = None) -> None:
        super().__init__()
        require_member_count(len(members))
        self.members: dict[str, Classifier] = {}
        self._fingerprints: list[str] = []
        for name, member in zip(member_names(labels or [member.title for member in members]), members, strict=True):
            with naming(name):
                self._add(name, member)
        self.classes, self.is_trained = members[0].classes, True

    @property
    def title(self) -> str:
        titles = dict.fromkeys(member.title for member in self.members.values())
        return f"An ensemble of {len(self.members)} models ({'; '.join(titles)})"

    @property
    def inputs(self) -> EnsembleInputs:
        return EnsembleInputs(tuple(self.classes), None, {name: one.inputs for name, one in self.members.items()})

    @property
    def fingerprint(self) -> str:
        return key_of(self._fingerprints)

    def setup(self, stage: str) -> None:
        if stage not in ("test", "predict"):
            raise UserError("An ensemble only predicts and is tested. Fit and validate each member by itself.")
        first = next(iter(self.members.values()))
        if first.trainer_arguments.get("accelerator") == "cpu" and (
            self.trainer.world_size > 1 or self.trainer.strategy.root_device.type != "cpu"
        ):
            raise UserError(first.trainer_arguments_reason)
        super().setup(stage)

    def predict_step(self, batch: Any, batch_idx: int = 0) -> Outputs:
        """Each member's outputs, under names such as `0/logits`."""
        return {
            f"{index}/{name}": values
            for index, (member, own) in enumerate(zip(self.members.values(), batch["members"], strict=True))
            for name, values in member.predict_step(own, batch_idx).items()
        }

    def _add(self, name: str, model: Model) -> None:
        task = model.ensemble_task()
        if not model.card:
            raise UserError("It was never calibrated or tested. A finished run's model is its checkpoints/best.ckpt.")
        first = next(iter(self.members.values()), model).ensemble_task()
        for term in first:
            if task[term] != first[term]:
                raise UserError(
                    f"It has the {term} {task[term]}, and member 1 has {first[term]}. "
                    "The members of an ensemble must answer the same question."
                )
        if (fingerprint := model.fingerprint) in self._fingerprints:
            raise UserError(
                f"It is the same model as member {self._fingerprints.index(fingerprint) + 1}, and would count twice. "
                "Give each model once."
            )
        self._fingerprints.append(fingerprint)
        self.members[name] = cast(Classifier, model)
        self.add_module(f"member_{len(self.members)}", model)
