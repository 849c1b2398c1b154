import pytest

from hypersurv import report, workflows


@pytest.mark.slow
def test_an_observer_keeps_its_colour_in_a_panel_that_lacks_another(store, other_store):
    workflows.bss([store, other_store], "study", observers=["genes", "slides"], seeds=1, trees=0)
    panels = [
        {line.get_label(): line.get_color() for line in axes.lines}
        for axes in report.bss_by_k("study").axes
    ]
    assert "genes" not in panels[-1]
    assert panels[-1]["slides"] == panels[0]["slides"] != panels[0]["genes"]
