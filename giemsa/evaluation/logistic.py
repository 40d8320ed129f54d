"""Unpenalised logistic regression with standard errors, which says what the rows cannot determine."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from giemsa.evaluation.intervals import summing

_MOST_STEPS = 100
# For standardised terms, information below this is that of rows which the fit predicts perfectly.
_NO_INFORMATION = 1e-6


@dataclass(frozen=True)
class LogisticFit:
    """An entry for each term. Both are NaN for a term whose coefficient runs to infinity, or is left open by one."""

    coefficients: np.ndarray
    errors: np.ndarray


def fit_logistic(terms: np.ndarray, positive: np.ndarray, units: np.ndarray) -> LogisticFit:
    """`terms` are linearly independent, and hold no intercept. `units` numbers each row's patient."""
    spread = terms.std(axis=0)
    design = np.column_stack([np.ones(len(terms)), (terms - terms.mean(axis=0)) / spread])
    coefficients = _maximise_likelihood(design, positive)
    fitted = expit(design @ coefficients)
    strengths, directions = np.linalg.eigh(_information(design, fitted))
    known = strengths > _NO_INFORMATION
    covariance = directions[:, known] / strengths[known] @ directions[:, known].T
    variances = np.diag(covariance)
    if 1 < (n_units := units.max() + 1) < len(units):
        influences = summing(units, n_units, positive - fitted).T @ design @ covariance
        # With few patients, the sandwich estimate alone can be far too small.
        variances = np.maximum(variances, (influences**2).sum(axis=0) * n_units / (n_units - 1))
    separated = np.linalg.norm(directions[:, ~known], axis=1) > 1e-4
    coefficients, errors = np.where(separated, np.nan, [coefficients, np.sqrt(variances)])[:, 1:] / spread
    return LogisticFit(coefficients, errors)


def independent_terms(terms: np.ndarray) -> np.ndarray:
    """Which terms vary, and are no linear function of those before them."""
    kept = np.ptp(terms, axis=0) > 0
    unexplained = np.zeros((len(kept), len(kept)))
    unexplained[np.ix_(kept, kept)] = _correlations(terms[:, kept])
    for term in np.flatnonzero(kept):
        kept[term] = unexplained[term, term] > 1e-7
        if kept[term]:
            unexplained -= np.outer(unexplained[term], unexplained[term]) / unexplained[term, term]
    return kept


def variance_inflation(terms: np.ndarray) -> np.ndarray:
    return np.diag(np.linalg.inv(_correlations(terms)))


def _correlations(terms: np.ndarray) -> np.ndarray:
    standardised = (terms - terms.mean(axis=0)) / terms.std(axis=0)
    return standardised.T @ standardised / len(terms)


def _information(design: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    weighted = design * np.sqrt(fitted * (1 - fitted))[:, None]
    return weighted.T @ weighted


def _maximise_likelihood(design: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Newton's method. Under separation it goes on until the separated rows hold next to no information."""
    signs = np.where(positive, 1.0, -1.0)
    coefficients = np.zeros(design.shape[1])
    likelihood = log_expit(0.0) * len(design)
    for _ in range(_MOST_STEPS):
        fitted = expit(design @ coefficients)
        gradient = (positive - fitted) @ design
        step = np.linalg.lstsq(_information(design, fitted), gradient, rcond=1e-15)[0]
        if gradient @ step < 1e-13:
            break
        # Rounding hides the gain of the last steps.
        while (reached := log_expit(signs * (design @ (coefficients + step))).sum()) < likelihood - 1e-8:
            step /= 2
        coefficients, likelihood = coefficients + step, reached
    return coefficients
