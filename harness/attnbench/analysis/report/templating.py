"""What the page's and the Markdown's templates share."""

from typing import Any

import jinja2

from attnbench.analysis.markdown import block, cell, code
from attnbench.analysis.ranking import places
from attnbench.results.standing import measured
from attnbench.results.wording import case_title, count_of, few, figure, on_devices, row_label, warning_names


def render(name: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("attnbench.analysis.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    filters = (block, cell, code, count_of, few, figure, measured, on_devices, places, warning_names)
    environment.filters |= {function.__name__: function for function in filters}
    environment.filters |= {"case": case_title, "label": row_label, "unranked": lambda row: ("~", row)}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False, "ensure_ascii": False}
    return environment.get_template(name).render(values)
