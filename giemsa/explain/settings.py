"""What to explain, and how. The explanation callbacks hand one of these to the job."""

from dataclasses import dataclass

from giemsa.explain.method import Method


@dataclass(frozen=True)
class ExplanationSettings:
    samples: int | None
    thorough: bool


@dataclass(frozen=True)
class ImageExplanationSettings(ExplanationSettings):
    methods: list[Method]
    samples_on_cpu: int
    colormap: str
    opacity: float


@dataclass(frozen=True)
class TableExplanationSettings(ExplanationSettings):
    patients: list[str]
