"""A config's values, each with where it came from."""

import copy
import json
from dataclasses import dataclass
from typing import Any

from attnbench.errors import InputError
from attnbench.plan.model_configs.families import FAMILIES, TEXT_TYPES, Family

_NESTED = ("text_config", "llm_config", "language_config")
_SIZES = ("hidden_size", "num_attention_heads", "max_position_embeddings")


@dataclass(frozen=True)
class ConfigValue:
    value: Any
    origin: str


class Config:
    """The part of a config that describes the text model."""

    def __init__(self, whole: dict[str, Any], path: str = "") -> None:
        self.whole = whole
        self._path = path  # of `whole` in the file
        self.section = next((key for key in _NESTED if isinstance(whole.get(key), dict)), None)
        own = whole[self.section] if self.section else whole
        inner = own["attn_config"] if isinstance(own.get("attn_config"), dict) else {}
        self.values: dict[str, Any] = inner | own
        self._paths = {key: f"attn_config.{key}" for key in inner if key not in own}
        self.model_type = str(own.get("model_type") or TEXT_TYPES.get(str(whole.get("model_type")), ""))
        if self.model_type == "glm5_next":  # its text-only checkpoints have no text_config
            self.model_type = TEXT_TYPES[self.model_type]
        self.is_known = self.model_type in FAMILIES
        self.family = FAMILIES.get(self.model_type, Family())
        sizes = dict(zip(_SIZES, self.family.sizes, strict=True)) if self.section and self.family.sizes else {}
        self._defaults = sizes | self.family.defaults
        self._changes: dict[str, ConfigValue] = {}
        self.asked: set[str] = set()

    def changed(self, changes: dict[str, ConfigValue]) -> "Config":
        """Returns the config with the overrides that some layers have."""
        other = copy.copy(self)
        other._changes = self._changes | changes
        return other

    def find(self, *keys: str) -> ConfigValue | None:
        """The first of these spellings that has a value. An explicit null switches a default off."""
        self.asked.update(keys)
        for key in keys:
            if changed := self._changes.get(key):
                return None if changed.value is None else changed
            if self.values.get(key) is not None:
                path = [self._path, self.section, self._paths.get(key, key)]
                return ConfigValue(self.values[key], ".".join(filter(None, path)))
        for key in keys:
            if key in self._defaults and key not in self.values:
                return ConfigValue(self._defaults[key], f"{key} is absent: the default of {self.model_type}")
        return None

    def anywhere(self, *keys: str) -> ConfigValue | None:
        """Finds a key in the text model's config, or else at the top level of the file."""
        return self.find(*keys) or next(
            (ConfigValue(self.whole[key], key) for key in keys if self.whole.get(key)), None
        )

    def table(self, *keys: str) -> "Config | None":
        found = self.anywhere(*keys)
        if found and not isinstance(found.value, dict):
            raise _wrong_type("an object", found)
        return Config(found.value, found.origin) if found else None

    def listed(self, *keys: str) -> ConfigValue | None:
        found = self.find(*keys)
        if found and not isinstance(found.value, list):
            raise _wrong_type("a list", found)
        return found

    def count(self, *keys: str) -> ConfigValue | None:
        found = self.find(*keys)
        if found and (type(found.value) is not int or not 0 < found.value < 2**63):
            raise _wrong_type("one whole number above 0", found)
        return found

    def count_or_zero(self, *keys: str) -> int:
        """Returns 0 if the value is absent, or is not a whole number above 0."""
        found = self.find(*keys)
        return found.value if found and type(found.value) is int and found.value > 0 else 0

    def number(self, *keys: str) -> ConfigValue | None:
        found = self.find(*keys)
        if found and (type(found.value) not in (int, float) or not 0 < found.value < 2**63):
            raise _wrong_type("one number above 0", found)
        return found

    def switch(self, *keys: str) -> ConfigValue | None:
        found = self.find(*keys)
        if found and type(found.value) is not bool:
            raise _wrong_type("true or false", found)
        return found

    def is_on(self, key: str) -> ConfigValue | None:
        found = self.switch(key)
        return found if found and found.value else None


def _wrong_type(kind: str, found: ConfigValue) -> InputError:
    return InputError(
        f"{found.origin} is {json.dumps(found.value)[:80]}, where {kind} is needed. "
        "Correct it, or give the shape with case options in place of --model."
    )
