import math

import numpy as np
import pytest

from attnbench.problem.case import features_needed
from support import make_case


@pytest.mark.parametrize("head_dim", [40, 96, 128, 192])
def test_the_default_scale_is_the_default_however_it_is_spelt(head_dim):
    exact = 1 / math.sqrt(head_dim)
    for scale in (exact, math.sqrt(1 / head_dim), float(np.float32(exact)), float(f"{exact:.6g}")):
        case = make_case(head_dim=head_dim, scale=scale)
        assert (case.id, features_needed(case)) == (make_case(head_dim=head_dim).id, [])
    assert features_needed(make_case(head_dim=head_dim, scale=exact * 1.0001)) == ["scale"]
