"""A colour and a marker for each backend."""

import zlib
from dataclasses import dataclass

from attnbench.plan.builtin import builtin_backends

# Seven of Okabe and Ito's colours, and eighteen more that lie as far as possible from them and from each other under
# simulated protanopia, deuteranopia and tritanopia. Neighbours differ most, because similar names are often compared.
COLOURS = (
    "#665544", "#D55E00", "#56B4E9", "#771111", "#CC79A7", "#AABB55", "#004444", "#AA1100", "#009E73", "#551188",
    "#994477", "#88BB77", "#000000", "#E69F00", "#0072B2", "#6655CC", "#DDAAAA", "#9988FF", "#661166", "#668844",
    "#9911FF", "#330033", "#BB0099", "#3300AA", "#000055",
)  # fmt: skip

# matplotlib's name for a marker, and the character that looks like it. Their count shares no factor with the colours'.
_MARKERS = (("D", "◆"), ("s", "■"), ("^", "▲"), ("P", "✚"), ("v", "▼"), ("X", "✖"), ("<", "◀"), (">", "▶"), ("p", "⬟"),
            ("o", "●"), ("*", "★"))  # fmt: skip


@dataclass(frozen=True)
class Look:
    slot: int
    colour: str
    marker: str
    glyph: str

    @property
    def marker_size(self) -> float:
        return {"*": 8.5, "D": 4.8, "s": 5.0}.get(self.marker, 6.0)


Looks = dict[str, Look]


def looks_for(backends: list[str]) -> Looks:
    """A built-in has its slot whoever else is present. Another backend's name picks among the spare ones."""
    reserved = {name: slot for slot, name in enumerate(builtin_backends())}
    slots = {name: reserved[name] for name in backends if name in reserved}
    spare = list(range(len(reserved), len(COLOURS)))
    of_absent = [slot for name, slot in reserved.items() if name not in slots]
    for position, name in enumerate(sorted(set(backends) - set(slots))):
        if free := spare or of_absent:
            slots[name] = free.pop(zlib.crc32(name.encode(errors="replace")) % len(free))
        else:
            slots[name] = len(COLOURS) + len(reserved) + position
    return {
        name: Look(slot, COLOURS[slot % len(COLOURS)], *_MARKERS[slot % len(_MARKERS)]) for name, slot in slots.items()
    }
