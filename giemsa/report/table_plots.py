"""Plots of a clinical table and of its explanations."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from giemsa.report.style import BLUE, GREY, ORANGE, panels, short, styled
from giemsa.schema import Column

_MOST_FEATURES = 20
_MOST_FOR_A_PATIENT = 10


@styled
def correlations(columns: Sequence[Column], values: np.ndarray, labels: np.ndarray, target: str) -> Figure:
    features = {}
    for column, column_values in zip(columns, values.T, strict=True):
        if column.kind == "category":
            for index, level in enumerate(column.levels[:_MOST_FEATURES]):
                features[f"{column.name} = {level}"] = (column_values[:5000] == index).astype(float)
        else:
            features[column.name] = column_values[:5000]
    ranks = pd.DataFrame({**features, target: labels[:5000]}).rank()
    ranks = ranks.loc[:, ranks.nunique() > 1]
    strongest = ranks.corrwith(ranks[target]).abs().nlargest(_MOST_FEATURES + 1).index if target in ranks else []
    matrix = ranks[[name for name in ranks if name in strongest]].corr()
    figure, (axes,) = panels(1, 6, 5.2)
    image = axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    names = [short(name) for name in matrix]
    axes.set_xticks(range(len(names)), names, rotation=60, ha="right")
    axes.set_yticks(range(len(names)), names)
    figure.colorbar(image, label="Spearman correlation", shrink=0.7)
    return figure


@styled
def class_counts(counts: np.ndarray, classes: Sequence[str], balancing: str) -> Figure:
    figure, all_axes = panels(2, 2.6, 2.8)
    balanced = {"none": counts, "class_weights": np.full(2, counts.mean())}.get(balancing, np.full(2, counts.max()))
    titles = ("Training rows", f"After balancing ({balancing.replace('_', ' ')})")
    for axes, title, heights in zip(all_axes, titles, (counts, balanced), strict=True):
        bars = axes.bar([0, 1], heights, tick_label=[short(name) for name in classes], color=[BLUE, ORANGE])
        axes.bar_label(bars, fmt="{:,.0f}")
        axes.set(title=title, ylim=(0, counts.max() * 1.12))
    return figure


@styled
def shap_overview(columns: Sequence[Column], values: np.ndarray, contributions: np.ndarray, model: str) -> Figure:
    strength = np.abs(contributions).mean(axis=0)
    order = np.argsort(strength)[-_MOST_FEATURES:]
    figure, (bars, swarm) = panels(2, 3.8, 1.3 + 0.26 * len(order))
    bars.barh(range(len(order)), strength[order], tick_label=[short(columns[index].name) for index in order])
    bars.set(xlabel="Mean |change in probability|", title=model, ylim=(-0.7, len(order) - 0.3))
    colours = colormaps["coolwarm"].with_extremes(bad="#444444")
    for height, index in enumerate(order):
        series = pd.Series(values[:, index])
        shade = series if columns[index].kind == "binary" else series.rank(pct=True)
        shade = shade * np.nan if columns[index].kind == "category" else shade
        offsets = _swarm(contributions[:, index], np.ptp(contributions))
        swarm.scatter(contributions[:, index], height + offsets, c=colours(shade.to_numpy()), s=9, linewidths=0)
    swarm.axvline(0, color=GREY, linewidth=0.8)
    swarm.set(xlabel="Change in probability", yticks=[], ylim=bars.get_ylim())
    scale = figure.colorbar(ScalarMappable(cmap=colours), ax=swarm, aspect=30, label="Dark: category or missing")
    scale.set_ticks([0, 1], labels=["low, no,\nmale", "high, yes,\nfemale"])
    return figure


@styled
def permutation(columns: Sequence[Column], losses: np.ndarray) -> Figure:
    order = np.argsort(losses.mean(axis=1))[-_MOST_FEATURES:]
    figure, (axes,) = panels(1, 5.2, 1.1 + 0.26 * len(order))
    names = [short(columns[index].name) for index in order]
    axes.barh(range(len(order)), losses.mean(axis=1)[order], xerr=losses.std(axis=1)[order], tick_label=names)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set(xlabel="AUC lost when shuffled (mean ± SD)")
    return figure


@styled
def patient(facts: Sequence[str], base: float, shap: np.ndarray, lime: np.ndarray, lime_fit: float) -> Figure:
    figure, (waterfall, bars) = panels(2, 4.0, 3.6)
    order = np.argsort(np.abs(shap))
    shown, rest = order[-_MOST_FOR_A_PATIENT:], order[:-_MOST_FOR_A_PATIENT]
    steps, names = list(shap[shown]), [short(facts[index]) for index in shown]
    if len(rest):
        steps, names = [shap[rest].sum(), *steps], [f"{len(rest)} other columns", *names]
    starts = base + np.cumsum(steps) - steps
    waterfall.barh(range(len(steps)), steps, left=starts, tick_label=names, color=_by_sign(np.array(steps)))
    waterfall.axvline(base, color=GREY, linestyle=":")
    waterfall.use_sticky_edges = False
    waterfall.set(title=f"SHAP: from {base:.2f} to {base + shap.sum():.2f}", xlabel="Probability")
    top = np.argsort(np.abs(lime))[-_MOST_FOR_A_PATIENT:]
    bars.barh(range(len(top)), lime[top], tick_label=[short(facts[index]) for index in top], color=_by_sign(lime[top]))
    bars.axvline(0, color=GREY, linewidth=0.8)
    bars.set(title=f"LIME (its fit: R² {lime_fit:.2f})", xlabel="Change in probability")
    for axes in (waterfall, bars):
        axes.locator_params(axis="x", nbins=4)
    return figure


def _by_sign(values: np.ndarray) -> list[str]:
    return [ORANGE if value > 0 else BLUE for value in values]


def _swarm(positions: np.ndarray, span: float) -> np.ndarray:
    """Vertical offsets that spread points which would hide each other."""
    bins = np.round(positions / max(span, 1e-12) * 60)
    turn = pd.Series(bins).groupby(bins).cumcount().to_numpy()
    offsets = (turn + 1) // 2 * (-1.0) ** turn
    return offsets * min(0.1, 0.38 / max(np.abs(offsets).max(), 1))
