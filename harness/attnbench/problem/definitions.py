"""The forms in which an operator describes its properties and tensors. Everything else follows from those."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from attnbench.problem.dtypes import working_dtype
from attnbench.problem.encodings import DENSE, Encoding

if TYPE_CHECKING:
    from attnbench.problem.case import Case

Values = Mapping[str, Any]  # by property
Grid = dict[str, list[Any]]  # a list of values for each property
Tensors = dict[str, Any]  # arrays, by name


@dataclass(frozen=True)
class Property:
    """One property of a case.

    It becomes an option, a scenario key, a column, an API keyword and an attribute of `Case`.
    """

    name: str
    type: type
    parse: Callable[[Any], Any]
    default: Any  # a value, or a function of the earlier properties' values
    help: str
    _: KW_ONLY
    label: str = ""  # in a case's title, with {} for the value; by default the name, then the value unless true
    default_help: str = ""  # for a default that is no plain value
    follows: str | None = None  # the property whose value it takes by default
    values: tuple[str, ...] = ()  # the only values that a result file may hold
    parse_stored: Callable[[str], Any] | None = None  # for a result file's cell, where `parse` would open a file
    spellings: tuple[str, ...] = ()  # other names of its column in a shape list
    # Other properties stay out of a case's id at their defaults, so that stored ids remain valid.
    always_in_id: bool = False
    # Any other value than the default changes the answer, so a plugin must list the property in FEATURES.
    opt_in: bool = False
    feature: str = ""  # its name in FEATURES, if that differs from `name`
    opt_in_values: tuple[str, ...] = ()  # these alone are opt-in, each under its own name
    # Whether it applies to a case. If not, it is reset to its default.
    matters: Callable[[Values], bool] = lambda values: True
    objection: Callable[[Any], str | None] = lambda case: None  # why the case is refused, and the remedy

    def default_given(self, values: Values) -> Any:
        if self.follows:
            return values[self.follows]
        return self.default(values) if callable(self.default) else self.default


@dataclass(frozen=True)
class Tensor:
    """An input or an output. The reference holds its real values with these axes, and `storage` lays them out."""

    name: str
    axes: tuple[str | None, ...]  # the property that gives each length, or None for 1. The first three index a row.
    _: KW_ONLY
    dtype: str | None = None  # by default the case's
    encoding: Encoding = DENSE
    passed_as: Literal["argument", "keyword", "cotangent", "seed"] = "argument"  # how a plugin gets an input
    view_of: str | None = None  # the input of whose first columns it is a view
    follows_layout: bool = True  # its heads and sequence axes lie as the plugin's LAYOUT says
    squeezed: bool = False  # a plugin gets it without the axes that are None
    draw: Callable[[Any, float], Any] | None = None  # from unit normal noise, and the deviation that the case asks for
    gradient: Tensor | None = None  # the output that holds it, if the case asks for it
    may_be_overwritten: bool = False  # an input that a kernel may update in place
    stand_in_range: tuple[float, float] | None = None  # of the values on which kernels compile, if not unit normal
    logarithmic: bool = False  # so its absolute error is a relative one
    usual_factors: Mapping[str, float] = field(default_factory=dict)  # mistakes that leave this output scaled

    def shape(self, case: Case) -> tuple[int, ...]:
        return tuple(getattr(case, axis) if axis else 1 for axis in self.axes)

    def real_dtype(self, case: Case) -> str:
        return self.dtype or working_dtype(case.dtype)

    def stored_dtype(self, case: Case) -> str:
        return self.encoding.stored_dtype(self.real_dtype(case))


@dataclass(frozen=True)
class Convention:
    """Another form in which a library holds some tensors. A plugin that names it in CONVENTIONS gets them so.

    It either swaps the last two axes of inputs and results, or converts each element of an input. The functions take
    an array library first. `slope` is the derivative of `convert`, as a function of the converted value.
    """

    name: str
    tensors: tuple[str, ...]
    transposes: bool = False
    convert: Callable[[Any, Any], Any] = lambda xp, x: x
    slope: Callable[[Any, Any], Any] = lambda xp, x: 1

    def shape(self, usual: tuple[int, ...]) -> tuple[int, ...]:
        return (*usual[:-2], usual[-1], usual[-2]) if self.transposes else usual


@dataclass(frozen=True)
class Topic:
    """Cases of `attnbench check`. An option that contradicts `about` leaves them out, and replaces a `setting`."""

    name: str
    about: dict[str, list[Any]]
    setting: dict[str, list[Any]] = field(default_factory=dict)
    gpu_only: bool = False
