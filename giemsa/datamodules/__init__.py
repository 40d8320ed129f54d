"""Reading data, finding its patients, and splitting it without leaks."""

from giemsa.datamodules.base import SampleDataModule
from giemsa.datamodules.cell_images import CellImages
from giemsa.datamodules.clinical_table import ClinicalTable
from giemsa.datamodules.synthetic_cells import SyntheticCells
from giemsa.datamodules.synthetic_table import SyntheticTable

__all__ = ["CellImages", "ClinicalTable", "SampleDataModule", "SyntheticCells", "SyntheticTable"]
