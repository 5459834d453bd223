import re

import matplotlib.style
import pytest

from plainprop.report.plots import STYLE, Chart, make_axes, render_svg
from plainprop.report.time_plots import _make_time_axes


def test_the_layout_leaves_a_square_for_each_chinese_character():
    def measure_margin(label):
        with matplotlib.style.context(STYLE):
            axes = make_axes()
            axes.set_yticks([0.5], [label], size=10)
            render_svg(axes, "figure")
        return axes.bbox.x0

    assert round(measure_margin("温度温度温度") - measure_margin("温度")) == 40


def test_a_figure_is_the_same_each_time_and_shares_no_id_with_another():
    def draw(name):
        with matplotlib.style.context(STYLE):
            axes = make_axes()
            axes.plot([0, 1], [0, 1], "o")
            return render_svg(axes, name)

    def list_ids(svg):
        return set(re.findall(r' id="(.*?)"', svg))

    assert draw("roc-1") == draw("roc-1")
    assert list_ids(draw("roc-1")).isdisjoint(list_ids(draw("roc-2")))


@pytest.mark.parametrize("label", ["a", "a longer name of a class", "很长的类别名称"])
def test_a_legend_fits_the_figure_and_leaves_the_plot_its_room(label):
    with matplotlib.style.context(STYLE):
        axes = make_axes()
        for k in range(9):
            axes.plot([0, k], label=f"{label} {k}")
        render_svg(Chart("lines", axes).figure, "lines")
        (legend,) = axes.figure.legends
        assert legend.get_window_extent().width < axes.figure.bbox.width
    assert axes.bbox.height > 190


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("width", [420, 720])
def test_every_span_of_dates_gets_ticks_without_a_warning(width):
    axes = _make_time_axes(width, "day", "sales", has_dates=True)
    for days in (0.11, 1.9, 2.9, 60, 80, 700, 1_000, 20_000):
        axes.set_xlim(19_000, 19_000 + days)
        assert len(axes.get_xticks()) >= 2
