"""`attnbench schema`."""


def command() -> None:
    """Print the JSON Schema of a result row."""
    import json

    from attnbench.results.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
