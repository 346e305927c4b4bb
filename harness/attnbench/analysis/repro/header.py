"""What a script says about itself."""

from attnbench.analysis.investigation.selection import card, spelling
from attnbench.analysis.repro.layout import docstring
from attnbench.analysis.repro.subject import Subject
from attnbench.results.columns import Row
from attnbench.results.standing import is_timed
from attnbench.results.wording import case_title, figure


def header(subject: Subject) -> str:
    row = subject.row
    machine = [card(row), row["driver"] and f"driver {row['driver']}", row["versions"]]
    caveat = (
        "This script draws other random inputs than that run, has no inputs aimed at the mask's edges, and measures "
        "errors more simply. Its clock is the host's, with warm caches and launch cost included."
    )
    if subject.is_edited:
        caveat += " The code under test has been edited since that run."
    title = f"{spelling(row)}: {case_title(row)}."
    return docstring([title, f"Seen on {', '.join(filter(None, machine))}: {_outcome(row)}", caveat])


def _outcome(row: Row) -> str:
    if not is_timed(row):
        return f"{row['status']}: {row['reason'] or 'no reason given'}"
    facts = [
        f"{figure(row['time_ms'], 4)} ms of {'host' if row['timer'] == 'host' else 'device'} time",
        row["queued_ms"] and f"{figure(row['queued_ms'])} ms for each call in a loop",
        row["error"] and row["error_limit"] and f"error {row['error']:.1e} (limit {row['error_limit']:.1e})",
    ]
    return f"{', '.join(filter(None, facts))}."
