"""Text from files and plugins, made safe for Markdown."""

import re

from attnbench.results.columns import plain_text

_LONGEST_TEXT = 400


def code(text: str | None) -> str:
    """Only in a code span is text safe from being made a link, a mention or a formula; backslashes do not stop that."""
    if not (text := plain_text(text or "").strip()):
        return ""
    text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def cell(text: str | None) -> str:
    return code(text).replace("|", "\\|")
