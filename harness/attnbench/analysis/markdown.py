"""Text from files and plugins, made safe for Markdown."""

import re

from attnbench.errors import shortened
from attnbench.results.columns import plain_text

_LONGEST_TEXT = 500
# Letters and digits with inner punctuation, but no web address, issue key or commit. Or a sign that stands alone.
_PLAIN_WORD = re.compile(
    r"(?!.*(www\.|gh-|[0-9a-f]{7}))[(=]?(--)?[a-z0-9]+([-/.,'_][a-z0-9]+)*[×%]?\)?[.,:;]?|[/×]",
    re.IGNORECASE | re.ASCII,
)


def code(text: str | None) -> str:
    """Only in a code span is text safe from being made a link, a mention or a formula; backslashes do not stop that."""
    if not (text := plain_text(text or "").strip()):
        return ""
    text = text if len(text) <= _LONGEST_TEXT else shortened(text, _LONGEST_TEXT)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def block(text: str) -> str:
    """Returns the whole text as a fenced code block."""
    lines = "\n".join(map(plain_text, text.strip().split("\n")))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])
    return f"{fence}\n{lines}\n{fence}"


def cell(text: str | None) -> str:
    return code(text).replace("|", "\\|")


def prose(text: str) -> str:
    """Escapes a sentence that holds users' text.

    Each word that Markdown or a forge could act on becomes a code span.
    """
    words = re.findall(r"`([^`]+)`(?!\S)|(\S+)", plain_text(text))
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else code(quoted or word) for quoted, word in words)
