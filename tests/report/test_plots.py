import re

import matplotlib.style

from plainprop.report.plots import STYLE, make_axes, render_svg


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
