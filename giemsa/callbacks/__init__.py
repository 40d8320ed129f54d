"""Callbacks, in the order that the command line uses them. All write into the trainer's `default_root_dir`."""

from giemsa.callbacks.checkpoints import Checkpoints
from giemsa.callbacks.evaluation import Evaluation
from giemsa.callbacks.explanations import Explanations
from giemsa.callbacks.finetuning import Stage, StagedFinetuning
from giemsa.callbacks.history import History
from giemsa.callbacks.image_explanations import ImageExplanations
from giemsa.callbacks.report import Report
from giemsa.callbacks.table_explanations import TableExplanations
from giemsa.callbacks.tracking import Wandb

__all__ = [
    "Checkpoints",
    "Evaluation",
    "Explanations",
    "History",
    "ImageExplanations",
    "Report",
    "Stage",
    "StagedFinetuning",
    "TableExplanations",
    "Wandb",
]
