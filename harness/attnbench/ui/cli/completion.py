"""What the shell offers on Tab."""

import glob


def backend_names(incomplete: str) -> list[str]:
    from attnbench.plan.discovery import discover

    return [*discover(), *_files(incomplete, ".py")]


def scenario_names(incomplete: str) -> list[str]:
    from attnbench.plan.builtin import builtin_scenarios

    return [*builtin_scenarios(), *_files(incomplete, ".toml")]


def _files(incomplete: str, suffix: str) -> list[str]:
    return sorted(glob.glob(f"{glob.escape(incomplete)}*{suffix}"))  # noqa: PTH207
