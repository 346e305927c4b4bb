"""What is drawn, read back from the scene that Vega makes of a figure."""

import itertools
import math

import numpy as np
import pytest
import vl_convert

from attnbench.analysis.answer.summary import Summary
from attnbench.analysis.report.figures import NAMES, figure_specs
from attnbench.analysis.report.palette import COLOURS, DARK, LIGHT, looks_for
from attnbench.analysis.report.records import Records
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


class Scene:
    def __init__(self, name, rows):
        summary = Summary(rows)
        (spec,) = figure_specs(summary, Records(summary), name).values()
        self._marks = list(self._walk(vl_convert.vegalite_to_scenegraph(spec)["scenegraph"]))

    def _walk(self, mark):
        yield mark
        for item in mark["items"]:
            for child in item.get("items", ()):
                yield from self._walk(child)

    def marks(self, kind, role="mark"):
        return [mark["items"] for mark in self._marks if (mark["marktype"], mark["role"]) == (kind, role)]

    def texts(self, role="mark"):
        texts = (item["text"] for items in self.marks("text", role) for item in items)
        return [" ".join(text) if isinstance(text, list) else text for text in texts if text]

    @property
    def notes(self):
        return " ".join(self.texts("title-text"))


def test_a_line_breaks_at_a_wrong_row():
    rows = [row("a", 1, seq=seq, status="wrong" if seq == 256 else "ok") for seq in (64, 128, 256, 512)]
    scene = Scene("time", rows)
    assert sorted(map(len, scene.marks("line"))) == [1, 2]
    assert "Rows left out: a (1 wrong)." in scene.notes


def test_the_interval_of_a_rate_is_that_of_its_time_inverted():
    scene = Scene("tflops", [row("a", 2, time_low_ms=1, time_high_ms=4, tflops=100)])
    ((bar,),), ((interval,), _) = scene.marks("rect"), scene.marks("rule")
    assert sorted(interval[end] / bar["width"] for end in ("x", "x2")) == pytest.approx([0.5, 2])


def test_many_variants_are_one_bar_and_the_best_is_named():
    rows = [row("a", 10 - number, variant=f"v{number}") for number in range(6)]
    scene = Scene("time", [*rows, row("a", 1, variant="cheat", status="wrong"), row("b", 7)])
    assert sorted(scene.texts()) == ["5.00", "7.00"]
    assert scene.texts("axis-label")[-2:] == ["a [best variant]", "b"]
    assert "a [v5]" in scene.notes


def test_a_ratio_of_phases_is_of_one_variant():
    times = {"quick-forward": (1, 20), "even": (2, 6), "quick-backward": (9, 5), "slow": (30, 30)}
    rows = [
        row("a", time, variant=variant, phase=phase)
        for variant, pair in times.items()
        for phase, time in zip(("fwd", "bwd"), pair, strict=True)
    ]
    assert Scene("phases", rows).texts() == ["2.00", "6.00", "3.00"]


def test_the_host_figure_keeps_the_three_times_apart():
    texts = Scene("host", [row("a", 1, queued_ms=2, wall_ms=5)]).texts()
    assert texts == ["+", "1.00", "device", "2.00", "| queued", "5.00", "+ wall"]


def test_a_bar_is_marked_only_for_a_warning_that_the_notes_name():
    scene = Scene("time", [row("a", 1, warnings="throttled: hot"), row("b", 2, warnings="unsteady wall_ms: it can")])
    assert sorted(scene.texts()) == ["1.00 !", "2.00"]
    assert "Warnings on 1 row: throttled." in scene.notes


def test_the_winner_map_shows_leads_ties_and_warnings():
    rows = [row("a", 1, seq=128, warnings="throttled: hot"), row("b", 2, seq=128)]
    rows += [row("a", 3, seq=256), row("b", 3, seq=256), row("a", seq=512, status="oom")]
    assert Scene("winners", rows).texts() == ["a 2.00× !", "a, b tie", "no exact result"]


def test_the_best_trade_offs_are_named_and_only_that_figure_draws_a_lossy_row():
    rows = [
        row("int8", 1, status="approximate", mean_error=0.03),
        row("worse", 1.5, status="approximate", mean_error=0.05),
    ]
    rows += [row("exact", 2, mean_error=0.002), row("slow", 3, mean_error=0.00199), row("fine", 9, mean_error=1e-4)]
    assert sorted(Scene("accuracy", rows).texts()) == ["exact", "fine", "int8"]
    time = Scene("time", rows)
    assert sorted(time.texts()) == ["2.00", "3.00", "9.00"]
    assert "int8 (1 approximate)" in time.notes


def test_what_a_figure_omits_is_written_on_it():
    scene = Scene("time", [row("a", 1, seq=seq, mask=f"window:{width}") for seq in (64, 128) for width in range(1, 21)])
    assert len(scene.marks("line")) == 12
    assert "Only 12 of 20 panels" in scene.notes


def test_a_figure_that_was_not_measured_is_not_drawn():
    summary = Summary([row("a", 1)])
    assert [name for name in NAMES if figure_specs(summary, Records(summary), name)] == ["leaders", "time", "winners"]


def test_the_leaders_figure_keeps_the_winner_of_a_case_however_it_places_overall():
    rows = [row(f"k{n}", 2, seq=seq) for n in range(30) for seq in (64, 128)]
    texts = Scene("leaders", [*rows, row("niche", 1, seq=64), row("niche", 90, seq=128)]).texts()
    assert sorted(texts) == ["1.00"] * 31 + ["2.00"] * 30 + ["45"]


def test_a_backend_keeps_its_look_in_other_company():
    names = [*builtin_backends(), "mine"]
    together = looks_for(names)
    assert all(looks_for([name])[name] == together[name] for name in names)
    assert len(set(together.values())) == len(names)
    assert len({look.colour for look in together.values()}) >= min(len(names), len(COLOURS) - 1)
    assert [name for name in names if together[name].colour == together["mine"].colour] == ["mine"]
    assert len({(look.colour, look.marker) for look in looks_for([f"p{n}" for n in range(60)]).values()}) == 60


@pytest.mark.parametrize("vision", VISION)
@pytest.mark.parametrize("theme", [LIGHT, DARK], ids=["light", "dark"])
def test_colours_stay_apart_for_colour_blind_readers(vision, theme):
    colours = [colour for name, colour in theme.items() if name.startswith(("backend", "paper"))]
    rgb = np.array([list(bytes.fromhex(colour[1:])) for colour in colours]) / 255
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = np.clip(linear @ np.transpose(VISION[vision]), 0, 1) @ TO_XYZ.T / TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    lab = np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=1)
    assert min(itertools.starmap(math.dist, itertools.combinations(lab, 2))) > 15
