"""The job: all that is particular to one kind of model, from before its training to its results."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import pandas as pd
from lightning import Trainer
from torch import Tensor, nn

from giemsa.batches import Outputs
from giemsa.datamodules.base import DataModule
from giemsa.datamodules.samples import SampleDataModule
from giemsa.errors import UserError
from giemsa.evaluation.decision import DecisionSettings
from giemsa.evaluation.records import Summary
from giemsa.explain.settings import ExplanationSettings
from giemsa.inputs import Purpose
from giemsa.jobs.methods import Procedure
from giemsa.lightning_modules.base import Model
from giemsa.report.methods import Methods
from giemsa.report.results import Results
from giemsa.runs.files import RunFiles

M = TypeVar("M", bound=Model)
D = TypeVar("D", bound=DataModule)


class Rows(NamedTuple):
    """Any number of rows for each sample. `samples` holds each one's position in the samples table.

    The `values` are a tensor, or else a NumPy array, which may hold records or objects.
    """

    samples: Tensor
    values: Any


class Export(NamedTuple):
    onnx: bytes
    card: str
    checks: list[str]


class Job(ABC, Generic[M, D]):
    """A model names its job. Callbacks and commands make one when they need it, so it keeps its state in files."""

    # The settings that `explain` understands; None if the job has no explanations.
    explanation_settings: ClassVar[type[ExplanationSettings] | None] = None
    files_class: ClassVar[type[RunFiles]] = RunFiles

    def __init__(self, trainer: Trainer, model: M, data: D) -> None:
        self.trainer, self.model, self.data = trainer, model, data
        # Not `log_dir`, which runs a collective and would hang code that only the first rank runs.
        self.files = self.files_class(trainer.default_root_dir)

    @property
    def takes_prevalence(self) -> bool:
        """Whether --evaluation.prevalence has an effect on its results. If not, it is refused."""
        return False

    @abstractmethod
    def rows(self, samples: Tensor, outputs: Outputs) -> Mapping[str, Rows]:
        """Turn what `predict_step` gave for a batch of `samples` into one or more named tables, all on the CPU.

        A sample that only fills up the batch is -1, and its rows are dropped.
        """

    @abstractmethod
    def evaluate(self, rows: Mapping[str, Rows], purpose: Purpose, settings: DecisionSettings) -> None:
        """From the rows of all batches and ranks, in the order of the samples, write the results into `files`."""

    @abstractmethod
    def results(self) -> Results:
        """Read the results from `files`, so that a new, a resumed and a finished run all show the same."""

    def describe_methods(self, procedure: Procedure) -> Methods | None:
        """What this run did, for a paper. It is called after `evaluate`, and again after `explain`."""
        return None

    def replacing_results(self) -> AbstractContextManager[None]:
        """Around the removal of a folder's earlier results. If entering it raises an error, nothing is removed."""
        return nullcontext()

    def check_training(self, settings: DecisionSettings) -> None:
        """Refuse, before training, what cannot work."""

    def needs_offline(self) -> list[str]:
        """What a job without a network must be able to read, besides giemsa's cache."""
        return []

    def describe_cache(self, trained: list[list[nn.Module]], precision: str) -> list[str]:
        """Lines on what `enter_stage` would cache, given the layers that each stage trains."""
        return []

    def enter_stage(self, trained: list[list[nn.Module]], stage: int) -> list[str]:
        """Get ready to train only the layers `trained[stage]`, and say in a line or so what was cached for it."""
        return []

    def before_epoch(self) -> None:
        """All ranks call this before each training epoch."""

    def after_epoch(self) -> None:
        """All ranks call this after each training epoch, before its checkpoint is saved."""

    def preview(self) -> list[str]:
        """For `giemsa check`: write pictures of how the data was read, and say in a line where they are."""
        return []

    def check_explanations(self, settings: ExplanationSettings) -> None:
        """Refuse, before training, explanations that cannot work."""
        if self.explanation_settings is None or not isinstance(settings, self.explanation_settings):
            raise UserError(
                f"These explanations do not fit {type(self.model).__name__}. Use one preset, such as cells or clinical."
            )

    def explain(self, settings: ExplanationSettings) -> None:
        """Write explanations of the evaluated samples into `files.explanations`."""
        raise NotImplementedError

    def call_as_member(self, rows: Mapping[str, Rows], purpose: Purpose) -> tuple[pd.DataFrame, Summary]:
        """For an ensemble: this model's predictions, with its referrals. Nothing is fitted or written."""
        raise NotImplementedError

    def write_calls(self, predictions: pd.DataFrame, summary: Summary, purpose: Purpose) -> dict[str, Any]:
        """Write what follows from the calls alone, be they one model's or an ensemble's. Returns their metrics."""
        raise NotImplementedError

    @classmethod
    def prepare_to_share(cls, model: M) -> list[str]:
        """Take what describes single patients out of the model, and list what stays, for the model card."""
        return []

    def export(self, int8: bool) -> Export:
        raise UserError(f"{type(self.model).__name__} does not export to ONNX. Use it with giemsa predict.")


AnyJob = Job[Model, SampleDataModule]


def create_job(trainer: Trainer, model: Model, data: DataModule) -> AnyJob:
    return pkgutil.resolve_name(model.reviewed_job if data.is_reviewed else model.job)(trainer, model, data)


def job_of(trainer: Trainer) -> AnyJob:
    """The job of a trainer that is running."""
    model, data = trainer.lightning_module, trainer.datamodule  # type: ignore[attr-defined]
    if not (isinstance(model, Model) and isinstance(data, DataModule)):
        raise UserError("giemsa's callbacks need a giemsa model, and a giemsa data module given as `datamodule`.")
    return create_job(trainer, model, data)
