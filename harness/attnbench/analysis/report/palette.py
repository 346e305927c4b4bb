"""The colours of a light and a dark theme, and a colour and a marker for each backend."""

import itertools
import zlib
from dataclasses import dataclass

from attnbench.plan.builtin import builtin_backends

Theme = dict[str, str]  # a colour for each name

# Each pair is one colour, on white and on black. In either theme, any two stay apart under simulated protanopia,
# deuteranopia and tritanopia. Seven of the light ones are Okabe and Ito's. Neighbours differ most, because backends
# with similar names are often compared.
COLOURS = (
    ("#665544", "#EEBB88"), ("#D55E00", "#995511"), ("#56B4E9", "#4488CC"), ("#771111", "#FF2233"),
    ("#009E73", "#22FFDD"), ("#CC79A7", "#EE0088"), ("#AABB55", "#BBBB55"), ("#004444", "#66CCAA"),
    ("#AA1100", "#FF7700"), ("#551188", "#AA3399"), ("#994477", "#EE8888"), ("#88BB77", "#669944"),
    ("#000000", "#DDEEBB"), ("#E69F00", "#EEDD44"), ("#0072B2", "#AABBCC"), ("#DDAAAA", "#BB4455"),
    ("#6655CC", "#3355FF"), ("#668844", "#99FF77"), ("#9988FF", "#9988AA"), ("#661166", "#EE33CC"),
    ("#000055", "#666677"), ("#330033", "#EEBBFF"), ("#3300AA", "#9933CC"), ("#9911FF", "#FF77FF"),
    ("#BB0099", "#BB66FF"),
)  # fmt: skip
_BUILT_IN_COLOURS = 23  # the rest are for users' plugins
_LAP_SHIFT = 8
_PAIRS = {
    "ink": ("#1a1a1a", "#e8e8e8"),
    "paper": ("#ffffff", "#141414"),
    "muted": ("#555555", "#a8a8a8"),
    "rule": ("#e2e2e2", "#333333"),
    "shade": ("#f3f4f6", "#222222"),
    "faint": ("#cccccc", "#555555"),
    "link": ("#0060a0", "#7cc0ff"),
    "warning": ("#8a4b00", "#f0b45a"),
    "wrong": ("#aa1100", "#ff8a7a"),
    "notice": ("#fff7e6", "#33280f"),
    "best": ("#5bb8e8", "#176a9c"),
} | {f"backend{number}": pair for number, pair in enumerate(COLOURS)}
LIGHT: Theme = {name: light for name, (light, _) in _PAIRS.items()}
DARK: Theme = {name: dark for name, (_, dark) in _PAIRS.items()}
OF_THE_PAGE: Theme = {name: f"var(--{name})" for name in _PAIRS}  # the style sheet gives them the reader's theme

_STAR = "M0,-1.3L.3,-.4L1.24,-.4L.48,.15L.76,1.05L0,.5L-.76,1.05L-.48,.15L-1.24,-.4L-.3,-.4Z"
_PENTAGON = "M0,-1.1L1.05,-.34L.65,.89L-.65,.89L-1.05,-.34Z"
_SALTIRE = "M-1,-.5L-.5,-1L0,-.5L.5,-1L1,-.5L.5,0L1,.5L.5,1L0,.5L-.5,1L-1,.5L-.5,0Z"
# Vega's shape, and the character that looks like it.
_MARKERS = (
    ("diamond", "◆"), ("square", "■"), ("triangle-up", "▲"), ("cross", "✚"), ("triangle-down", "▼"), (_SALTIRE, "✖"),
    ("triangle-left", "◀"), ("triangle-right", "▶"), (_PENTAGON, "⬟"), ("circle", "●"), (_STAR, "★"),
)  # fmt: skip


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str
    glyph: str


Looks = dict[str, Look]


def looks_for(backends: list[str], theme: Theme = LIGHT) -> Looks:
    """A built-in has the same look in every report. Built-ins outnumber the colours, so a few differ only in marker.

    Another backend's name picks a colour that no built-in has, or else one that the report does not use yet.
    """
    built_in = {name: _built_in_look(place) for place, name in enumerate(builtin_backends())}
    chosen = {name: built_in[name] for name in backends if name in built_in}
    used = {colour for colour, _ in chosen.values()}
    own = list(range(_BUILT_IN_COLOURS, len(COLOURS)))
    unused = [colour for colour in range(_BUILT_IN_COLOURS) if colour not in used]
    every = [(at % len(COLOURS), at % len(_MARKERS)) for at in range(len(COLOURS) * len(_MARKERS))]
    repeating = itertools.cycle(every)
    for name in sorted(set(backends) - set(chosen)):
        number = zlib.crc32(name.encode(errors="replace"))
        if free := own or unused:
            chosen[name] = free.pop(number % len(free)), number % len(_MARKERS)
        else:
            chosen[name] = next(it for it in repeating if len(chosen) >= len(every) or it not in chosen.values())
    return {name: Look(theme[f"backend{colour}"], *_MARKERS[marker]) for name, (colour, marker) in chosen.items()}


def _built_in_look(place: int) -> tuple[int, int]:
    """Returns the numbers of a colour and a marker. The first colours are the clearest, so they are reused last."""
    lap = place // _BUILT_IN_COLOURS
    return (place + lap * _LAP_SHIFT) % _BUILT_IN_COLOURS, place % len(_MARKERS)
