"""Callbacks that work for any job, in any order. All write into the trainer's `default_root_dir`."""

from giemsa.callbacks.checkpoints import Checkpoints
from giemsa.callbacks.evaluation import Evaluation
from giemsa.callbacks.explanations import Explanations, ImageExplanations, TableExplanations
from giemsa.callbacks.finetuning import StagedFinetuning
from giemsa.callbacks.history import History
from giemsa.callbacks.optimization import Optimization
from giemsa.callbacks.report import Report
from giemsa.callbacks.stages import Stage
from giemsa.callbacks.tracking import Wandb

__all__ = [
    "Checkpoints",
    "Evaluation",
    "Explanations",
    "History",
    "ImageExplanations",
    "Optimization",
    "Report",
    "Stage",
    "StagedFinetuning",
    "TableExplanations",
    "Wandb",
]
