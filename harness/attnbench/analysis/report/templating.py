"""What the page's and the Markdown's templates share."""

from collections.abc import Callable
from typing import Any

import jinja2

from attnbench.results.wording import case_title, count_of, figure, row_label

Filters = dict[str, Callable[..., Any]]


def render(name: str, filters: Filters, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("attnbench.analysis.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"case": case_title, "count_of": count_of, "figure": figure, "label": row_label, **filters}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template(name).render(values)
