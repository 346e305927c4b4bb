"""The columns that place a row in a sharded run. They describe its file's latest plan, which a resume may change."""

from collections.abc import Iterable

from attnbench.results.columns import Key, Row, key_of

UNSHARDED = Row(shard=None, shards=None, shard_rows=None, plan_digest=None)


def shard_columns_of(number: int, count: int, plan_digest: str, keys: set[Key], rows: Iterable[Row]) -> Row:
    """Returns the shard columns for the shard that is to measure `keys`, in a file that has `rows` already."""
    columns = Row(shard=number, shards=count, plan_digest=plan_digest)
    cases = {case_id for case_id, *_ in keys}
    own = [row for row in rows if row["case_id"] in cases]
    # A shard that is resumed with only some backends must still count the rows of the others.
    owed = [row["shard_rows"] or 0 for row in own if columns.items() <= row.items()]
    return columns | {"shard_rows": max([len(keys.union(map(key_of, own))), *owed])}


def with_shard_columns(rows: Iterable[Row], by_case: dict[str, Row]) -> list[Row]:
    """`by_case` holds the columns by case id. A shard's row of any other case becomes a leftover."""
    return [row | by_case.get(row["case_id"], Row(shard_rows=0) if row["shard"] else Row()) for row in rows]


def is_leftover(row: Row) -> bool:
    """Whether its shard was resumed with a plan that no longer gives it this case."""
    return row["shard_rows"] == 0


def is_in_shard(row: Row) -> bool:
    return bool(row["shard"] and row["shards"]) and not is_leftover(row)
