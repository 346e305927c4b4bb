"""What passes between the coordinator and its workers."""

import math
import subprocess
import sys

import pytest

from attnbench.problem.conditions import Conditions
from attnbench.runtime.messages import Call, Differences, JobSpec, Returned, decode, encode
from support import ROOT


@pytest.mark.parametrize(
    "message",
    [
        Call("open", [JobSpec("a\nb", {"seq": 8}, {"tiles": {"m": [64, None]}}, "eager")], {"save_memory": True}),
        Call("time_host", [Conditions("sustained", "warm")], {}),
        Returned(Differences(math.inf, None), {"transfer": 0.1}),
    ],
)
def test_records_arrive_as_they_were_sent_on_one_line(message):
    (line,) = encode(message).splitlines()
    assert decode(line) == message


def test_a_field_that_the_record_lacks_is_refused():
    with pytest.raises(TypeError, match="output_dif"):
        decode(encode(Returned(Differences(0.0, None), {})).replace(b"output_diff", b"output_dif"))


def test_both_servers_import_with_the_standard_library_alone():
    script = "import attnbench.runtime.worker.server, attnbench.judge.server"
    subprocess.run([sys.executable, "-S", "-c", script], env={"PYTHONPATH": str(ROOT / "harness")}, check=True)
