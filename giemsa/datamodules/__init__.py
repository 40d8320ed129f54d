"""Reading data, finding its patients, and splitting it without leaks."""

from giemsa.datamodules.batched import BatchedDataModule
from giemsa.datamodules.fields.annotated_fields import AnnotatedFields
from giemsa.datamodules.fields.drawn_fields import DrawnFields
from giemsa.datamodules.fields.drawn_patients import DrawnPatients
from giemsa.datamodules.fields.local_fields import LocalFields
from giemsa.datamodules.fields.photographs import Photographs
from giemsa.datamodules.images.cell_images import CellImages
from giemsa.datamodules.images.synthetic import SyntheticCells
from giemsa.datamodules.samples import SampleDataModule
from giemsa.datamodules.tables.clinical_table import ClinicalTable
from giemsa.datamodules.tables.synthetic import SyntheticTable

__all__ = [
    "AnnotatedFields",
    "BatchedDataModule",
    "CellImages",
    "ClinicalTable",
    "DrawnFields",
    "DrawnPatients",
    "LocalFields",
    "Photographs",
    "SampleDataModule",
    "SyntheticCells",
    "SyntheticTable",
]
