"""What is drawn, read back from the figures' own artists."""

import itertools
import math

import numpy as np
import pytest

from attnbench.analysis.report.charts.canvas import house_style
from attnbench.analysis.report.charts.catalogue import CHARTS
from attnbench.analysis.report.charts.palette import COLOURS, looks_for
from attnbench.analysis.report.summary import Summary
from attnbench.plan.builtin import builtin_backends
from report_rows import row

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISION = {
    "normal": np.eye(3),
    "protanopia": [[0.152286, 1.052583, -0.204868], [0.114503, 0.786281, 0.099216], [-0.003882, -0.048116, 1.051998]],
    "deuteranopia": [[0.367322, 0.860646, -0.227968], [0.280085, 0.672501, 0.047413], [-0.01182, 0.04294, 0.968881]],
    "tritanopia": [[1.255528, -0.076749, -0.178779], [-0.078411, 0.930809, 0.147602], [0.004733, 0.691367, 0.3039]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def draw(name, rows, most_panels=8):
    summary = Summary(rows)
    with house_style():
        return CHARTS[name].draw(summary.sweeps[0], looks_for(summary.backends), most_panels)


def heights(panel):
    return [[None if math.isnan(y) else pytest.approx(y) for y in line.get_ydata()] for line in panel.lines]


def test_a_line_breaks_at_a_wrong_row():
    rows = [row("a", 1, seq=128), row("a", 0.1, seq=256, status="wrong"), row("a", 3, seq=512)]
    canvas = draw("time", rows)
    assert heights(canvas.panels[0]) == [[1, None, 3]]
    assert "Rows left out: a (1 wrong)." in canvas.notes


def test_the_interval_of_a_rate_is_that_of_its_time_inverted():
    rows = [row("a", 2, seq=seq, time_low_ms=1, time_high_ms=4, tflops=100) for seq in (128, 256)]
    assert heights(draw("tflops", rows).panels[0]) == [[100, 100], [50, 200, None] * 2]


def test_many_variants_are_one_bar_which_names_the_best():
    rows = [row("a", 10 - number, variant=f"v{number}") for number in range(6)]
    (panel,) = draw("time", [*rows, row("a", 1, variant="cheat", status="wrong"), row("b", 7)]).panels
    assert [bar.get_width() for bar in panel.patches] == [5, 7]
    assert [label.get_text() for label in panel.get_yticklabels()] == ["a [best variant]", "b"]
    assert "best a: v5" in [text.get_text() for text in panel.texts]


def test_a_ratio_of_phases_is_of_one_variant():
    times = {"quick-forward": (1, 20), "even": (2, 6), "quick-backward": (9, 5), "slow": (30, 30)}
    rows = [
        row("a", time, variant=variant, phase=phase, seq=seq)
        for variant, pair in times.items()
        for phase, time in zip(("fwd", "bwd"), pair, strict=True)
        for seq in (128, 256)
    ]
    assert [heights(panel)[0] for panel in draw("phases", rows).panels] == [[2, 2], [6, 6], [3, 3]]


def test_the_host_figure_keeps_the_three_times_apart():
    (panel,) = draw("host", [row("a", 1, queued_ms=2, wall_ms=5)]).panels
    assert [text.get_text() for text in panel.texts] == ["device", "| queued", "× wall", "1.00", "2.00", "5.00"]


def test_the_winner_map_shows_leads_ties_and_warnings():
    rows = [row("a", 1, seq=128, warnings="throttled: hot"), row("b", 2, seq=128)]
    rows += [row("a", 3, seq=256), row("b", 3, seq=256), row("a", seq=512, status="oom")]
    texts = [text.get_text() for text in draw("winners", rows).panels[0].texts]
    assert texts == ["a", "2.00× !", "a", "b", "tie", "none\nright"]


def test_what_a_figure_omits_is_written_on_it():
    rows = [row("a", 1, seq=seq, mask=f"window:{width}") for seq in range(100, 140) for width in range(1, 6)]
    canvas = draw("time", rows, most_panels=2)
    written = " ".join(text.get_text() for text in canvas.figure.texts)
    assert len(canvas.panels) == 2
    assert "Only 2 of 5 kinds of case" in written
    assert "Only 32 of 40 points" in written


def test_a_figure_that_was_not_measured_is_not_drawn():
    assert [name for name in CHARTS if draw(name, [row("a", 1)])] == ["time", "winners"]


def test_a_backend_keeps_its_look_in_other_company():
    names = [*builtin_backends(), "mine"]
    together = looks_for(names)
    assert all(looks_for([name])[name] == together[name] for name in names)
    assert len({look.colour for look in together.values()}) == len(names)
    assert len({(look.colour, look.marker) for look in looks_for([f"p{n}" for n in range(60)]).values()}) == 60


@pytest.mark.parametrize("vision", VISION)
def test_colours_stay_apart_for_colour_blind_readers(vision):
    rgb = np.array([list(bytes.fromhex(colour[1:])) for colour in (*COLOURS, "#FFFFFF")]) / 255
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = np.clip(linear @ np.transpose(VISION[vision]), 0, 1) @ TO_XYZ.T / TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    lab = np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=1)
    assert min(itertools.starmap(math.dist, itertools.combinations(lab, 2))) > 15
