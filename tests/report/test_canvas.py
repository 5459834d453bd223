import re

from plainprop.report.canvas import make_axes, measure_width, render_svg, use_figure_style


def test_a_label_is_measured_by_its_letters():
    with use_figure_style():
        assert measure_width([]) == 0
        assert measure_width(["温度"], size=10) == 20
        assert measure_width(["iiii", "WWWW"]) > 3 * measure_width(["iiii"])


def test_wide_labels_leave_room_for_the_plot():
    assert make_axes(350, left=300, right=200).bbox.width > 90


def test_a_figure_is_the_same_each_time_and_shares_no_id_with_another():
    def draw(name):
        with use_figure_style():
            axes = make_axes()
            axes.plot([0, 1], [0, 1], "o")
            return render_svg(axes, name)

    def list_ids(svg):
        return set(re.findall(r' id="(.*?)"', svg))

    assert draw("roc-1") == draw("roc-1")
    assert list_ids(draw("roc-1")).isdisjoint(list_ids(draw("roc-2")))
