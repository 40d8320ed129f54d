"""What a clinical journal asks of a predictions table: predictive values, likelihood ratios and net benefit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from giemsa.evaluation.calibration_line import CalibrationLine
from giemsa.evaluation.intervals import koopman, percentile_interval, resample, summing, units_of, wilson
from giemsa.evaluation.predictions import indices_of, probabilities_of

THRESHOLDS = np.arange(1, 100) / 100
MEASURES = (
    "prevalence",
    "sensitivity",
    "specificity",
    "positive_predictive_value",
    "negative_predictive_value",
    "positive_likelihood_ratio",
    "negative_likelihood_ratio",
    "calibration_slope",
    "calibration_intercept",
)


@dataclass(frozen=True)
class ClinicalValue:
    """In both tables, `class` is the one that is set against the rest. NaN is undefined, and a ratio may be inf.

    Args:
        measures: `class, measure, value, low, high`.
        decision_curve: `class, threshold, net_benefit, low, high, treat_all, treat_none`.
    """

    measures: pd.DataFrame
    decision_curve: pd.DataFrame


def clinical_value(table: pd.DataFrame, classes: Sequence[str], prevalence: float | None = None) -> ClinicalValue:
    """For the second of two classes, or for each of more. Without a `prevalence`, that of the rows holds."""
    labels, calls = indices_of(table["label"], classes), indices_of(table["prediction"], classes)
    probabilities = probabilities_of(table, classes)
    units, measures, curves = units_of(table["patient"]), [], []
    for index in contrasted_classes(classes):
        contrast = _AgainstTheRest(labels == index, calls == index, probabilities[:, index], prevalence)
        resamples = resample(contrast.statistics, units)
        estimates = contrast.widen({name: percentile_interval(resamples[name]) for name in MEASURES})
        measures += [(classes[index], name, *estimates[name]) for name in MEASURES]
        benefit, low, high = np.transpose([percentile_interval(values) for values in resamples["net_benefit"].T])
        # Where all rows or none are treated, every resample may agree, which is no evidence of certainty.
        low, high = np.where(np.isclose(low, high), np.nan, [low, high])
        curve = {"class": classes[index], "threshold": THRESHOLDS, "net_benefit": benefit, "low": low, "high": high}
        share = estimates["prevalence"][0]
        curves.append(curve | {"treat_all": _net_benefit(share, 1 - share), "treat_none": 0.0})
    return ClinicalValue(
        pd.DataFrame(measures, columns=["class", "measure", "value", "low", "high"]),
        pd.concat(map(pd.DataFrame, curves), ignore_index=True),
    )


def contrasted_classes(classes: Sequence[str]) -> range:
    """The classes that are each set against the rest."""
    return range(1 if len(classes) == 2 else 0, len(classes))


class _AgainstTheRest:
    def __init__(
        self, positive: np.ndarray, called: np.ndarray, probability: np.ndarray, prevalence: float | None
    ) -> None:
        self.prevalence = prevalence
        self.cells = summing(2 * positive + called, 4)
        self.line = CalibrationLine(probability, positive)
        n_bands = len(THRESHOLDS) + 1
        self.bands = summing(THRESHOLDS.searchsorted(probability, side="right") + n_bands * positive, 2 * n_bands)

    def statistics(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        true_negatives, false_positives, false_negatives, true_positives = (weights @ self.cells).T
        ill, well = true_positives + false_negatives, true_negatives + false_positives
        # The share of the population that one row of each class stands for.
        if self.prevalence is None:
            an_ill = a_well = 1 / (ill + well)
        else:
            an_ill, a_well = self.prevalence / ill, (1 - self.prevalence) / well
        treated_well, treated_ill = (
            counts[:, ::-1].cumsum(axis=1)[:, -2::-1] for counts in np.hsplit(weights @ self.bands, 2)
        )
        return {
            "prevalence": ill / (ill + well) if self.prevalence is None else np.full(len(ill), self.prevalence),
            "sensitivity": true_positives / ill,
            "specificity": true_negatives / well,
            "positive_predictive_value": 1 / (1 + false_positives * a_well / (true_positives * an_ill)),
            "negative_predictive_value": 1 / (1 + false_negatives * an_ill / (true_negatives * a_well)),
            "positive_likelihood_ratio": (true_positives / ill) / (false_positives / well),
            "negative_likelihood_ratio": (false_negatives / ill) / (true_negatives / well),
            **self.line.fit(weights),
            "net_benefit": _net_benefit(treated_ill * an_ill[:, None], treated_well * a_well[:, None]),
        }

    def widen(self, estimates: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """No interval is narrower than that of independent rows, since an empty cell is empty in every resample."""
        with np.errstate(divide="ignore", invalid="ignore"):
            for name, (least_low, least_high) in self._score_intervals().items():
                value, low, high = estimates[name]
                estimates[name] = np.array([value, np.minimum(low, least_low), np.maximum(high, least_high)])
        if self.prevalence is not None:
            estimates["prevalence"][1:] = np.nan
        if np.isinf(estimates["calibration_slope"][0]):
            estimates["calibration_slope"][:] = np.nan
        return estimates

    def _score_intervals(self) -> dict[str, np.ndarray]:
        true_negatives, false_positives, false_negatives, true_positives = self.cells.sum(axis=0)
        ill, well = true_positives + false_negatives, true_negatives + false_positives
        positive_ratio = koopman(true_positives, ill, false_positives, well)
        negative_ratio = koopman(false_negatives, ill, true_negatives, well)
        if self.prevalence is None:
            positive_value = wilson(true_positives, true_positives + false_positives)
            negative_value = wilson(true_negatives, true_negatives + false_negatives)
        else:
            # The odds after a call are the odds before it times its likelihood ratio.
            positive_value = expit(logit(self.prevalence) + np.log(positive_ratio))
            negative_value = expit(-logit(self.prevalence) - np.log(negative_ratio[::-1]))
        intervals = {
            "prevalence": wilson(ill, ill + well),
            "sensitivity": wilson(true_positives, ill),
            "specificity": wilson(true_negatives, well),
            "positive_predictive_value": positive_value,
            "negative_predictive_value": negative_value,
            "positive_likelihood_ratio": positive_ratio,
            "negative_likelihood_ratio": negative_ratio,
        }
        return {name: np.array(interval) for name, interval in intervals.items()}


def _net_benefit(true_positives: np.ndarray, false_positives: np.ndarray) -> np.ndarray:
    """From their shares of the population, at each threshold."""
    return true_positives - false_positives * THRESHOLDS / (1 - THRESHOLDS)
