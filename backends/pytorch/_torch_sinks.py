"""Sinks, for kernels that have none but whose log-sum-exp has a gradient."""

from typing import Any

import torch


def with_sinks(out: Any, lse: Any, sinks: Any) -> tuple[Any, Any]:
    """A sink takes its share from every key alike, so it only scales the result. In BHSD."""
    share = torch.sigmoid(lse - sinks[:, None])
    return (out * share[..., None]).to(out.dtype), torch.logaddexp(lse, sinks[:, None]).detach()
