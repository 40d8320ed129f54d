"""From logits to calibrated probabilities and calls. Everything here is fitted on validation data."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import log_softmax, logit, softmax
from sklearn.metrics import roc_curve

from giemsa.errors import UserError

# A positive scale keeps the ranking, and with it the AUC, even where validation shows no signal.
_SCALE_RANGE = (0.02, 50.0)


@dataclass
class Decision:
    """Logits are N x classes; with two classes the first column is 0 and the second the log-odds of infection."""

    scale: float = 1.0
    shift: float = 0.0
    threshold: float = 0.5
    refer_below: float = 0.8
    calibrated: bool = False
    # With more than two classes, a shift for each. Empty where a temperature is all.
    class_shifts: list[float] = field(default_factory=list)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits.astype(np.float64) * self.scale + self.shifts(logits.shape[1]), axis=1)

    def shifts(self, n_classes: int) -> np.ndarray:
        """What is added to each class's scaled logit."""
        return np.pad([float(self.shift)], (n_classes - 1, 0)) + np.array(self.class_shifts or 0)

    def calls(self, probabilities: np.ndarray) -> np.ndarray:
        if probabilities.shape[1] == 2:
            return (probabilities[:, 1] >= self.threshold).astype(int)
        return probabilities.argmax(axis=1)

    def refers(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities[np.arange(len(probabilities)), self.calls(probabilities)] < self.refer_below

    def describe_calibration(self, n_classes: int, on: str) -> str:
        if not self.calibrated:
            return "Probabilities were not calibrated."
        method = "Platt scaling [@platt]" if n_classes == 2 else "temperature scaling [@temperature]"
        shifts = " with a shift for each class" if self.class_shifts else ""
        return f"Probabilities were calibrated on {on} by {method}{shifts}."


@dataclass(frozen=True)
class DecisionSettings:
    """How a `Decision` is to be fitted and judged. The `Evaluation` callback describes each setting."""

    calibrate: bool = True
    threshold: float | Literal["balanced"] | None = None
    target_sensitivity: float | None = None
    refer_below: float = 0.8
    prevalence: float | None = None
    # For a model that learned from balanced classes: a temperature alone cannot give it back their true shares.
    shift_each_class: bool = False

    def __post_init__(self) -> None:
        shares = (self.threshold, self.target_sensitivity, self.refer_below)
        if not all(0 <= share <= 1 for share in shares if isinstance(share, float | int)):
            raise UserError("The threshold, target_sensitivity and refer_below of --evaluation lie between 0 and 1.")
        if self.prevalence is not None and not 0 < self.prevalence < 1:
            raise UserError("--evaluation.prevalence is a share above 0 and below 1. For 15%, give 0.15.")

    def describe_threshold(self, on: str) -> str:
        """What follows the threshold's value, in a methods paragraph."""
        if self.target_sensitivity is not None:
            return f", the highest that reached a sensitivity of {100 * self.target_sensitivity:g}% on {on}"
        return f", which maximised Youden's index [@youden] on {on}" if self.threshold == "balanced" else ""


def require_finite(scores: ArrayLike) -> None:
    if not np.isfinite(np.asarray(scores)).all():
        raise UserError("The model's outputs are not finite: its training diverged. Train with a lower rate.")


def to_logits(log_odds: ArrayLike) -> np.ndarray:
    """Those of two classes, from the log-odds of infection."""
    return np.pad(np.asarray(log_odds, dtype=float)[:, None], ((0, 0), (1, 0)))


def fit_decision(
    logits: np.ndarray, labels: np.ndarray, settings: DecisionSettings, prevalence: float | None = None
) -> Decision:
    """With a `prevalence`, the probabilities hold for that share of the infected class, and not for the data's."""
    if settings.calibrate and settings.shift_each_class and logits.shape[1] > 2:
        scale, shifts = _fit_calibration(logits, labels, shifted=logits.shape[1] - 1)
        return Decision(scale, refer_below=settings.refer_below, calibrated=True, class_shifts=shifts)
    scale, shift = calibration_of(logits, labels) if settings.calibrate else (1.0, 0.0)
    if settings.calibrate and prevalence is not None:
        shift += float(logit(prevalence) - logit(labels.mean()))
    decision = Decision(scale, shift, refer_below=settings.refer_below, calibrated=settings.calibrate)
    if logits.shape[1] > 2:
        return decision
    probability = decision.probabilities(logits)[:, 1]
    if settings.target_sensitivity is not None:
        return replace(decision, threshold=threshold_for(probability, labels == 1, settings.target_sensitivity))
    if settings.threshold == "balanced":
        return replace(decision, threshold=threshold_for(probability, labels == 1, "balanced"))
    return decision if settings.threshold is None else replace(decision, threshold=float(settings.threshold))


def calibration_of(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Scale and shift: Platt scaling for two classes, and a temperature for more."""
    scale, shifts = _fit_calibration(logits, labels, shifted=int(logits.shape[1] == 2))
    return scale, shifts[-1]


def _fit_calibration(logits: np.ndarray, labels: np.ndarray, shifted: int) -> tuple[float, list[float]]:
    """The scale, and each class's shift. Only the last `shifted` classes get one that is not 0."""
    n_classes = logits.shape[1]
    # Platt's softened targets keep a validation set without errors from giving certainty.
    doubt = 1 / (np.bincount(labels, minlength=n_classes)[labels, None] + 2)
    targets = np.where(np.eye(n_classes, dtype=bool)[labels], 1 - doubt, doubt / (n_classes - 1))

    def shifts(parameters: np.ndarray) -> np.ndarray:
        return np.pad(parameters[1:], (n_classes - shifted, 0))

    def loss(parameters: np.ndarray) -> float:
        adjusted = logits.astype(np.float64) * np.exp(parameters[0]) + shifts(parameters)
        return float(-(targets * log_softmax(adjusted, axis=1)).sum(axis=1).mean())

    bounds = [tuple(np.log(_SCALE_RANGE)), *[(None, None)] * shifted]
    best = minimize(loss, np.zeros(len(bounds)), bounds=bounds, tol=1e-12).x
    return float(np.exp(best[0])), shifts(best).tolist()


def threshold_for(probability: np.ndarray, infected: np.ndarray, goal: float | Literal["balanced"]) -> float:
    """The threshold that reaches a sensitivity, or the best mean of sensitivity and specificity."""
    false_rate, sensitivity, cuts = (part[1:] for part in roc_curve(infected, probability, drop_intermediate=False))
    index = np.argmax(sensitivity - false_rate) if goal == "balanced" else np.argmax(sensitivity >= goal)
    # Half-way to the next case, so that rounding cannot move a case across it.
    return float((cuts[index] + np.append(cuts, 0)[index + 1]) / 2)
