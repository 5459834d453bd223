"""The plot of a Pareto front: two goals on the axes, and a third as color."""

import matplotlib.style

from plainprop.explain.optimize.optimum import Optimum
from plainprop.report.plots import BLUE, ORANGE, STYLE, Chart, format_label, make_axes
from plainprop.translation import N_, gettext


@matplotlib.style.context(STYLE)
def plot_front(best: Optimum) -> Chart:
    """Plot a dot for each setting on the front, with a ring around the compromise."""
    y, x, *third = best.goals
    words = {"max": N_("{name} (higher is better)"), "min": N_("{name} (lower is better)")}
    labels = {
        name: gettext(words[aim], name=format_label(name, 30))
        if isinstance(aim, str)
        else gettext("{name} (wanted: {aim:g})", name=format_label(name, 30), aim=aim)
        for name, aim in best.goals.items()
    }
    axes, front = make_axes(420, 310, xlabel=labels[x], ylabel=labels[y]), best.front
    dots = axes.scatter(front[x], front[y], 26, front[third[0]] if third else BLUE, lw=0)
    if third:
        axes.figure.colorbar(dots, label=labels[third[0]])
    chosen = [{**best.settings, **best.predictions}[name] for name in (x, y)]
    axes.plot(*chosen, "o", ms=11, mfc="none", mec=ORANGE, mew=1.8, label=gettext("compromise"))
    return Chart("front", axes, front)
