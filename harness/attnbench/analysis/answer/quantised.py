"""Remarks on an FP8 KV cache, where an inference engine may not run the fastest exact kernel."""

from attnbench.analysis.answer.contests import Contest
from attnbench.grouping import grouped
from attnbench.results.columns import cell
from attnbench.results.standing import measured, time_of
from attnbench.results.wording import count_of, row_label

_NOT_MEASURED = (
    "With an FP8 KV cache, these rows keep q as it is. Some engines quantise q too, which can be faster and is less "
    "accurate. The scenario fp8 compares the two ways."
)


def on_quantising_q(contests: list[Contest]) -> list[str]:
    """One sentence for each approximate contender that beats the exact winner, or one that says that none was tried."""
    cached = [contest for contest in contests if contest.timed and cell(contest.case, "kv_dtype")]
    if not any(contest.lossy for contest in cached):
        return [_NOT_MEASURED] if cached and all(it.case["dtype"] != "fp8" for it in contests) else []
    leads = [(row, time_of(contest.timed[0]) / time_of(row)) for contest in cached for row in contest.lossy]
    faster = grouped((pair for pair in leads if pair[1] > 1), lambda pair: row_label(pair[0]))
    return [
        f"With an FP8 KV cache, {name} is approximate, and faster than the best exact result in "
        f"{count_of(len(own), 'case')}: by up to {max(lead for _, lead in own):.2f}×, at a mean error of up to "
        f"{max(measured(row, 'mean_error') or 0 for row, _ in own):.1%}."
        for name, own in faster.items()
    ]
