"""A model's attention, whatever kind of config described it."""

from dataclasses import dataclass, field

from attnbench.plan.model_configs.config import ConfigValue

Properties = dict[str, ConfigValue]  # by their names in a case


@dataclass
class Layer:
    """One kind of layer."""

    name: str
    properties: Properties
    cached: Properties = field(default_factory=dict)  # what differs when it reads its cache
    count: int = 1  # how many of the model's layers are of this kind
    dropout: ConfigValue | None = None  # of the attention weights, in training


@dataclass
class Stack:
    """The self-attention over one sequence."""

    layers: list[Layer]
    is_causal: bool = False
    longest: ConfigValue | None = None
    tokens: ConfigValue | None = None  # where the model has a usual number


@dataclass
class Model:
    kind: str
    is_known: bool
    main: Stack
    caveats: list[str]  # what the model does, and the cases do not
    cross: list[Layer] = field(default_factory=list)  # from `main` to `context`
    context: Stack = field(default_factory=lambda: Stack([]))  # an encoder, or a prompt that has no layers here

    @property
    def layers(self) -> list[Layer]:
        return [*self.context.layers, *self.main.layers, *self.cross]
