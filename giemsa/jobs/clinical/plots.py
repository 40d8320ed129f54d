"""Plots of a clinical table, of its decision curve and of its explanations."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrow
from matplotlib.ticker import PercentFormatter

from giemsa.report.style import BLUE, COLOURS, GREY, ORANGE, panels, shorten, styled
from giemsa.schema import Column

_MOST_FEATURES = 20
_MOST_FOR_A_PATIENT = 10
# Left, bottom, width and height in the figure; and the colours of shap's waterfall.
_WATERFALL_PLACE, _LIME_PLACE = (0.2, 0.13, 0.33, 0.77), (0.76, 0.13, 0.22, 0.77)
_RAISES, _LOWERS = "#ff0051", "#008bfb"


@styled
def correlations(
    columns: Sequence[Column], values: np.ndarray, labels: np.ndarray, target: str, classes: Sequence[str]
) -> Figure:
    features = {}
    for column, column_values in zip(columns, values.T, strict=True):
        if column.kind == "category":
            for index, level in enumerate(column.levels[:_MOST_FEATURES]):
                features[f"{column.name} = {level}"] = (column_values[:5000] == index).astype(float)
        else:
            features[column.name] = column_values[:5000]
    # More than two classes have no order, so each is set against the rest.
    names = {1: target} if len(classes) == 2 else {index: f"class {name}" for index, name in enumerate(classes)}
    targets = {name: labels[:5000] == index for index, name in names.items()}
    ranks = pd.DataFrame(features | targets).rank()
    ranks = ranks.loc[:, ranks.nunique() > 1]
    strengths = pd.DataFrame({name: ranks.corrwith(ranks[name]).abs() for name in targets if name in ranks})
    strongest = strengths.max(axis=1).nlargest(_MOST_FEATURES + len(targets)).index
    matrix = ranks[[name for name in ranks if name in strongest]].corr()
    figure, (axes,) = panels(1, 6, 5.2)
    image = axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    ticks = [shorten(name) for name in matrix]
    axes.set_xticks(range(len(ticks)), ticks, rotation=60, ha="right")
    axes.set_yticks(range(len(ticks)), ticks)
    figure.colorbar(image, label="Spearman correlation", shrink=0.7)
    return figure


@styled
def class_counts(counts: np.ndarray, classes: Sequence[str], balancing: str) -> Figure:
    figure, all_axes = panels(2, 3.2, 0.9 + 0.4 * len(classes))
    even = np.full(len(counts), counts.mean() if balancing == "class_weights" else counts.max())
    balanced = counts if balancing == "none" else even
    titles = ("Training rows", f"After balancing ({balancing.replace('_', ' ')})")
    for axes, title, heights in zip(all_axes, titles, (counts, balanced), strict=True):
        bars = axes.barh(range(len(classes)), heights, color=COLOURS)
        axes.bar_label(bars, fmt="{:,.0f}", padding=2)
        axes.set(title=title, xlim=(0, counts.max() * 1.25), yticks=[])
        axes.invert_yaxis()
    all_axes[0].set_yticks(range(len(classes)), [shorten(name) for name in classes])
    return figure


@styled
def decision_curves(curves: pd.DataFrame, titles: Mapping[str, str]) -> Figure:
    """A panel for each class of `curves`, with its title if there are several."""
    by_class = curves.groupby("class", sort=False)
    figure, all_axes = panels(len(by_class), *((4.8, 3.8) if len(by_class) == 1 else (3.2, 3.0)), across=3)
    for axes, (name, curve) in zip(all_axes, by_class, strict=True):
        thresholds = curve["threshold"]
        axes.fill_between(thresholds, curve["low"], curve["high"], color=BLUE, alpha=0.15, linewidth=0)
        axes.plot(thresholds, curve["net_benefit"], color=BLUE, label="the model")
        axes.plot(thresholds, curve["treat_all"], color=ORANGE, linestyle="--", label="treat all")
        axes.plot(thresholds, curve["treat_none"], color=GREY, linestyle=":", label="treat none")
        # Treating all falls without limit, and how far is of no interest.
        top = max(0.01, curve[["net_benefit", "high", "treat_all"]].max().max())
        axes.set(xlabel="Threshold probability", ylabel="Net benefit", xlim=(0, 1), ylim=(-0.25 * top, 1.1 * top))
        axes.set_title(shorten(titles[str(name)]) if len(by_class) > 1 else "")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


@styled
def shap_overview(columns: Sequence[Column], values: np.ndarray, contributions: np.ndarray, title: str) -> Figure:
    from shap import Explanation
    from shap.plots import beeswarm

    strength = np.abs(contributions).mean(axis=0)
    order = np.argsort(-strength)[:_MOST_FEATURES]
    figure, (bars, swarm) = panels(2, 3.8, 1.3 + 0.26 * len(order))
    # A category's index is no high or low value; shap draws NaN in grey.
    shades = np.where([column.kind == "category" for column in columns], np.nan, values)
    names = [shorten(columns[index].name) for index in order]
    explanation = Explanation(contributions[:, order], data=shades[:, order], feature_names=names)
    with _seeded_jitter(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN slice")
        beeswarm(explanation, len(order), np.arange(len(order)), ax=swarm, show=False, plot_size=None, s=9)
    swarm.set(yticks=[])
    swarm.set_xlabel("Change in probability", fontsize="medium")
    swarm.tick_params(labelsize="medium")
    scale = figure.axes[-1]
    scale.set_yticks([0, 1], ["low, no,\nmale", "high, yes,\nfemale"], fontsize="medium")
    scale.set_ylabel("Grey: a category, or missing", fontsize="medium")
    bars.barh(range(len(order)), strength[order][::-1], tick_label=names[::-1])
    bars.set(xlabel="Mean |change in probability|", title=shorten(title), ylim=swarm.get_ylim())
    return figure


@styled
def shap_by_class(columns: Sequence[Column], contributions: np.ndarray, classes: Sequence[str], title: str) -> Figure:
    """`contributions` is rows x columns x classes."""
    strength = np.abs(contributions).mean(axis=0)
    order = np.argsort(strength.sum(axis=1))[-_MOST_FEATURES:]
    figure, (axes,) = panels(1, 7.6, 1.1 + 0.26 * max(len(order), len(classes)))
    ends = strength[order].cumsum(axis=1)
    for name, widths, right in zip(classes, strength[order].T, ends.T, strict=True):
        axes.barh(range(len(order)), widths, left=right - widths, label=f" {shorten(name)}")
    axes.set_yticks(range(len(order)), [shorten(columns[index].name) for index in order])
    axes.set(xlabel="Mean |change in each class's probability|", title=title)
    figure.legend(loc="outside right center")
    return figure


@styled
def permutation(columns: Sequence[Column], losses: np.ndarray) -> Figure:
    order = np.argsort(losses.mean(axis=1))[-_MOST_FEATURES:]
    figure, (axes,) = panels(1, 5.2, 1.1 + 0.26 * len(order))
    names = [shorten(columns[index].name) for index in order]
    axes.barh(range(len(order)), losses.mean(axis=1)[order], xerr=losses.std(axis=1)[order], tick_label=names)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set(xlabel="AUC lost when shuffled (mean ± SD)")
    return figure


@styled
def patient(facts: Sequence[str], base: float, shap: np.ndarray, lime: np.ndarray, lime_fit: float) -> Figure:
    from shap import Explanation
    from shap.plots import waterfall

    # shap draws its waterfall only on pyplot's current figure, and turns its interactive mode off.
    with pyplot.ioff():
        figure = pyplot.figure()
        figure.add_axes(_WATERFALL_PLACE)
        explanation = Explanation(shap, base, feature_names=[shorten(fact) for fact in facts])
        waterfall(explanation, _MOST_FOR_A_PATIENT + 1, show=False)
        pyplot.close(figure)
    figure.set_size_inches(11, 4.6)
    steps, start, end = figure.axes
    for arrow in steps.findobj(FancyArrow):
        # It gives an arrow that is shorter than its head a shaft of negative length, which points the wrong way.
        direction = 1 if to_rgb(arrow.get_facecolor())[0] > 0.5 else -1
        arrow.set_data(dx=direction * max(direction * arrow._dx, 1e-9))  # type: ignore[attr-defined]
    for text in steps.texts:
        text.set_fontsize("medium")
    # Its own labels are in TeX, which is off so that users' names stay text, and it greys whatever precedes a "=".
    names = [label.get_text() for label in steps.get_yticklabels()]
    steps.set_yticks(range(len(names) // 2), names[: len(names) // 2], fontsize="medium", color="black")
    steps.tick_params(axis="x", labelsize="medium")
    start.set_xticks([base], [f"\nmean probability {base:.2f}"], fontsize="medium")
    end.set_xticks([base + shap.sum()], [f"SHAP: this row {base + shap.sum():.2f}"], fontsize="large")
    bars, top = figure.add_axes(_LIME_PLACE), np.argsort(np.abs(lime))[-_MOST_FOR_A_PATIENT:]
    colours = [_RAISES if weight > 0 else _LOWERS for weight in lime[top]]
    bars.barh(range(len(top)), lime[top], tick_label=[shorten(facts[index]) for index in top], color=colours)
    bars.axvline(0, color=GREY, linewidth=0.8)
    bars.set(title=f"LIME (its fit: R² {lime_fit:.2f})", xlabel="Change in probability")
    bars.locator_params(axis="x", nbins=4)
    return figure


@styled
def reasons(steps: Sequence[tuple[str, float]], start: tuple[str, float], outcome: str) -> Figure:
    """From the probability at `start` to the patient's, one named step at a time."""
    figure, (axes,) = panels(1, 7.6, 1.4 + 0.36 * len(steps))
    changes = np.array([change for _, change in steps])
    levels = start[1] + np.concatenate([[0], changes.cumsum()])
    colours = [GREY, *np.where(changes > 0, ORANGE, BLUE), "black"]
    lefts, widths = [0, *np.minimum(levels[:-1], levels[1:]), 0], [levels[0], *np.abs(changes), levels[-1]]
    bars = axes.barh(range(len(widths)), widths, left=lefts, color=colours, height=0.6)
    axes.bar_label(
        bars, [f"{levels[0]:.1%}", *(f"{100 * change:+.1f}" for change in changes), f"{levels[-1]:.1%}"], padding=3
    )
    axes.vlines(levels, np.arange(len(levels)), np.arange(len(levels)) + 1, color=GREY, linewidth=0.6, zorder=0)
    axes.set_yticks(range(len(widths)), [start[0], *(name for name, _ in steps), "This patient"])
    axes.set_xticks(np.linspace(0, 1, 6), [f"{share:.0%}" for share in np.linspace(0, 1, 6)])
    axes.set(xlabel=f"Probability of {shorten(outcome)}", xlim=(min(0, levels.min()), max(1, levels.max()) + 0.12))
    axes.invert_yaxis()
    return figure


@contextmanager
def _seeded_jitter() -> Iterator[None]:
    """shap spreads its dots with NumPy's global generator."""
    state = np.random.get_state()
    np.random.seed(0)
    try:
        yield
    finally:
        np.random.set_state(state)
