"""Unpenalised logistic regression with standard errors, which says what the rows cannot determine."""

import warnings
from dataclasses import dataclass

import numpy as np

# A fit under separation never converges. By then, the separated rows hold next to no information.
_MOST_STEPS = 50
# For standardised terms, information below this is that of rows which the fit predicts perfectly.
_NO_INFORMATION = 1e-6


@dataclass(frozen=True)
class LogisticFit:
    """An entry for each term. Both are NaN for a term whose coefficient runs to infinity, or is left open by one."""

    coefficients: np.ndarray
    errors: np.ndarray


def fit_logistic(terms: np.ndarray, positive: np.ndarray, units: np.ndarray) -> LogisticFit:
    """`terms` are linearly independent, and hold no intercept. `units` numbers each row's patient."""
    # Imported here, since it takes a second and only a run's own training rows need it.
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM
    from statsmodels.stats.sandwich_covariance import S_crosssection

    spread = terms.std(axis=0)
    design = np.column_stack([np.ones(len(terms)), (terms - terms.mean(axis=0)) / spread])
    model = GLM(positive.astype(float), design, Binomial())
    # Its warnings of separation name no term, and its errors for those terms are large but finite.
    with warnings.catch_warnings(action="ignore"):
        # On a large table, the deviance would stop changing while a rare term is still on its way to infinity.
        coefficients = model.fit(maxiter=_MOST_STEPS, tol_criterion="params").params
        information, scores = -model.hessian(coefficients, observed=False), model.score_obs(coefficients)
    strengths, directions = np.linalg.eigh(information)
    known = strengths > _NO_INFORMATION
    covariance = directions[:, known] / strengths[known] @ directions[:, known].T
    variances = np.diag(covariance)
    if 1 < (n_units := units.max() + 1) < len(units):
        sandwich = S_crosssection(scores @ covariance, units) * n_units / (n_units - 1)
        # With few patients, the sandwich estimate alone can be far too small.
        variances = np.maximum(variances, np.diag(sandwich))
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
