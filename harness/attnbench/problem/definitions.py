"""The forms in which a property, a tensor and a feature are described. Everything else follows from those."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

from attnbench.problem.dtypes import FP8, working_dtype

if TYPE_CHECKING:
    from attnbench.problem.case import Case

Values = Mapping[str, Any]  # by property
Tensors = dict[str, Any]  # arrays, by name
Pullback = Callable[[Any], Any]


def changed(case: Case, **values: Any) -> Case:
    """`dataclasses.replace`, also for the properties that a type checker does not see."""
    return replace(case, **values)


@dataclass(frozen=True)
class Property:
    """An option, a scenario key, a column of shape lists and of results, an API keyword, and an attribute of `Case`."""

    name: str
    type: type
    parse: Callable[[Any], Any]
    default: Any  # a value, or a function of the earlier properties' values
    help: str
    _: KW_ONLY
    label: str = ""  # in a case's title, with {} for the value; by default the name, then the value unless true
    default_help: str = ""  # for a default that is no plain value
    follows: str | None = None  # the property whose value it takes by default
    values: tuple[str, ...] = ()  # the only ones that a result file holds
    spellings: tuple[str, ...] = ()  # other names of its column in a shape list
    always_in_id: bool = False  # the others stay out of a case's id at their default, so stored ids remain valid
    opt_in: bool = False  # off its default it changes the answer, so a plugin must name it in FEATURES
    feature: str = ""  # its name there, if not its own
    opt_in_values: tuple[str, ...] = ()  # these alone are opt-in, each under its own name
    matters: Callable[[Values], bool] = lambda values: True  # where it does not, it is reset to its default
    objection: Callable[[Case], str | None] = lambda case: None  # why the case is refused, and the remedy

    def default_given(self, values: Values) -> Any:
        if self.follows:
            return values[self.follows]
        return self.default(values) if callable(self.default) else self.default


@dataclass(frozen=True)
class Tensor:
    """An input or an output. The reference holds it with these axes; `storage` says how a plugin gets it."""

    name: str
    axes: tuple[str | None, ...]  # the property that gives each length, or None for 1. The first three index a row.
    _: KW_ONLY
    dtype: str | None = None  # by default the case's
    scale: float = 1.0  # off 1, it is stored as FP8, and a real value is the stored one times this
    view_of: str | None = None  # the input of whose first columns it is a view
    paged: bool = False  # a case with pages keeps it in the pool
    follows_layout: bool = True  # its heads and sequence axes lie as the plugin's LAYOUT says
    squeezed: bool = False  # a plugin gets it without the axes that are None
    draw: Callable[[Any, float], Any] | None = None  # from unit normal noise, and the deviation of the scores
    rivals_the_keys: bool = False  # a logit for each head, which is drawn around the longest row's log-sum-exp
    gradient: Tensor | None = None  # the output that holds it, if the case asks for it
    logarithmic: bool = False  # so its absolute error is a relative one
    usual_factors: Mapping[str, float] = field(default_factory=dict)  # mistakes that leave this output scaled

    def shape(self, case: Case) -> tuple[int, ...]:
        return tuple(getattr(case, axis) if axis else 1 for axis in self.axes)

    def real_dtype(self, case: Case) -> str:
        return self.dtype or working_dtype(case.dtype)

    def stored_dtype(self, case: Case) -> str:
        return self.real_dtype(case) if self.scale == 1 else FP8


@dataclass(frozen=True)
class Mistake:
    """A usual mistake, as the attention that it computes instead."""

    cause: str
    case: Case
    inputs: Callable[[Tensors], Tensors] = lambda inputs: inputs
    reverses_features: bool = False  # they change the scores in the opposite order
    swaps_axes: bool = False  # the output has its heads and sequence swapped
    families: tuple[str, ...] = ()  # ever vaguer causes, for an output that cannot tell it from its neighbours
    is_decoy: bool = False  # it is never named, and only shows whether the output can tell its neighbours from it


@dataclass(frozen=True)
class Topic:
    """Cases of `attnbench check`. An option that contradicts `about` leaves them out, and replaces a `setting`."""

    name: str
    about: dict[str, list[Any]]
    setting: dict[str, list[Any]] = field(default_factory=dict)
    gpu_only: bool = False


class Tile(Protocol):
    """The part of the score matrix that the reference is computing. Its arrays are (batch, heads, queries, keys)."""

    case: Case
    xp: Any  # NumPy or torch

    @property
    def indices(self) -> tuple[Any, Any, Any, Any]:
        """b, h, i and j, each along its own axis."""

    def round(self, x: Any) -> Any:
        """Nothing in the float64 answer. In plain attention, which sets the limit, it rounds to the case's dtype."""

    def position(self, i: Any) -> Any:
        """Where query i stands among the keys."""

    def vector(self, values: tuple[float, ...]) -> Any: ...

    def read(self, tensor: Tensor) -> Any:
        """The tile's piece of an input."""

    def add_gradient(self, tensor: Tensor, gradient: Any) -> None:
        """Sums it over the axes that the tensor lacks."""


class Feature:
    """A change to the mathematics. It applies where its first property is set, and overrides what it needs."""

    properties: tuple[Property, ...]
    topics: tuple[Topic, ...]
    widens_limit = True  # the limit grows with the size of the scores, as they are before the first that does not
    keeps_gaps = True  # two logits that are far apart before its change are still far apart after it

    def tensors(self, case: Case) -> tuple[Tensor, ...]:
        """Further inputs, which a plugin gets as keywords."""
        return ()

    def change_scores(self, tile: Tile, scores: Any) -> tuple[Any, Pullback]:
        """The new scores, and the function from their gradient to that of the old ones."""
        return scores, lambda gradient: gradient

    def extra_logit(self, tile: Tile) -> tuple[Any, Pullback] | None:
        """One that joins each row's softmax and has no value, and the function that takes its gradient."""
        return None

    def edge_logits(self, case: Case, level: Any) -> tuple[Any, float] | None:
        """For the edge inputs, in place of `level`: the logit of a row's edge keys, and the lead of its first key."""
        return None

    def mistakes(self, case: Case) -> Iterable[Mistake]:
        return ()
