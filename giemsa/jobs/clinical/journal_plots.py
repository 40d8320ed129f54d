"""The decision curve."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from giemsa.report.style import BLUE, GREY, ORANGE, panels, shorten, styled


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
