"""The rows of `attnbench model`. Their columns are their own, so that nothing ranks a step with a single call."""

from dataclasses import astuple, dataclass, fields
from pathlib import Path

from attnbench.results.cells import csv_line, to_cell
from attnbench.results.columns import Row, plain_text
from attnbench.results.store import drop_verdict, save
from attnbench.runtime.status import Status

WORKLOADS = ("prefill", "train", "decode")


@dataclass(frozen=True, kw_only=True)
class ModelRow:
    """docs/reference/models.md describes the columns."""

    model_schema: int = 1
    model: str
    workload: str
    setting: str
    kind: str  # "transformers", or "backend"
    status: Status = Status.OK
    reason: str | None = None
    step_ms: float | None = None
    step_low_ms: float | None = None
    step_high_ms: float | None = None
    samples: int | None = None
    tokens_per_s: float | None = None
    attention_share: float | None = None
    peak_mem_mib: float | None = None
    mean_error: float | None = None
    batch: int
    seq: int
    dtype: str
    layers: int
    all_layers: int
    weights: str  # "random", or "trained"
    plugin: str | None = None
    plugin_digest: str | None = None
    device: str
    driver: str
    versions: str
    seed: int
    started_at: str

    def as_result(self) -> Row:
        """Returns the step in the columns that the common ranking and statuses read. A workload stands for a case."""
        return Row(
            case_id=self.workload,
            backend=self.setting,
            variant=self.kind,
            status=self.status,
            time_ms=self.step_ms,
            time_low_ms=self.step_low_ms,
            time_high_ms=self.step_high_ms,
            plugin_digest=self.plugin_digest,
            versions=self.versions,
            device=self.device,
            warnings=None,
        )


def save_model_rows(path: Path, rows: list[ModelRow]) -> None:
    cells = ([plain_text(to_cell("", value)) for value in astuple(row)] for row in rows)
    drop_verdict(path)
    save(path, b"".join(map(csv_line, [[field.name for field in fields(ModelRow)], *cells])))
