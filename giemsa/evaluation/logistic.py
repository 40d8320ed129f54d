"""Unpenalised logistic regression with standard errors, which says what the rows cannot determine."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

# Plain Newton's method and reweighted least squares diverge on real blood counts, where a few values are extreme.
_OPTIMISER = {"method": "minimize", "min_method": "trust-exact", "gtol": 0, "max_trust_radius": 1e12}
_MOST_STEPS = 200
# Under separation, the fit stops only where rounding hides its gains. The separated rows' variance is then below this.
_CERTAIN = 1e-8
# For standardised terms, the rows do not determine a direction that has less information.
_NO_INFORMATION = 1e-6


@dataclass(frozen=True)
class LogisticFit:
    """An entry for each term. Both are NaN for a term whose coefficient runs to infinity, or is left open by one."""

    coefficients: np.ndarray
    errors: np.ndarray


def fit_logistic(terms: np.ndarray, positive: np.ndarray, units: np.ndarray) -> LogisticFit:
    """`terms` are linearly independent, and hold no intercept. `units` numbers each row's patient."""
    # Imported here, since it takes a second and only a run's own training rows need it.
    from statsmodels.discrete.discrete_model import Logit
    from statsmodels.stats.sandwich_covariance import S_crosssection

    spread = terms.std(axis=0)
    design = np.column_stack([np.ones(len(terms)), (terms - terms.mean(axis=0)) / spread])
    model = Logit(positive.astype(float), design, check_rank=False)
    # Its warnings of separation name no term, and its errors for those terms would be large but finite.
    with warnings.catch_warnings(action="ignore"):
        fit = model.fit(**_OPTIMISER, maxiter=_MOST_STEPS, skip_hessian=True, disp=False)
        scores = model.score_obs(fit.params)
    strengths, directions = np.linalg.eigh(_information(design, expit(design @ fit.params)))
    known = strengths > _NO_INFORMATION
    covariance = directions[:, known] / strengths[known] @ directions[:, known].T
    variances = np.diag(covariance)
    if 1 < (n_units := units.max() + 1) < len(units):
        sandwich = S_crosssection(scores @ covariance, units) * n_units / (n_units - 1)
        # With few patients, the sandwich estimate alone can be far too small.
        variances = np.maximum(variances, np.diag(sandwich))
    separated = np.linalg.norm(directions[:, ~known], axis=1) > 1e-4
    # A fit that is still gaining is on its way to infinity, and has settled no term.
    separated |= fit.mle_retvals["iterations"] >= _MOST_STEPS
    coefficients, errors = np.where(separated, np.nan, [fit.params, np.sqrt(variances)])[:, 1:] / spread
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
    """Of the rows that the fit does not predict with certainty."""
    variances = fitted * (1 - fitted)
    return design.T * np.where(variances > _CERTAIN, variances, 0) @ design
