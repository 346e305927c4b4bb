"""docs/reference/development.md says what each addition needs. Here a copy of the package gets only that."""

import re
import shutil

import pytest

from support import ROOT, SMALL

FEATURE, OPERATOR = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/development.md").read_text(), re.DOTALL)
TOY_PLUGIN = """
    OPERATORS = ("running-sum",)
    def prepare(case):
        return lambda x: ({}) * np.float32(case.gain)
"""
MASK = """
    from attnbench.operators.softmax.masks.base import Mask
    class Even(Mask):
        kind = "even"
        def visible(self, b, h, i, j):
            return j % 2 == 0
"""
FRAMEWORK = """
    from attnbench.runtime.frameworks import numpy
    class BeadsAdapter(numpy.NumpyAdapter):
        def __init__(self, device):
            super().__init__("cpu")
"""
DEVICE = """
    from attnbench.runtime.devices.cpu import Cpu, open_runtime, why_absent
    class DEVICE(Cpu):
        kind = "abacus"
    def discover():
        return [DEVICE(index=0, name="Abacus", vendor="wood", memory_bytes=2**33)]
"""
PLUGIN = """
    FRAMEWORK = "beads"
    FEATURES = ["temperature", "batch_name"]
    def prepare(case):
        assert case.batch_name == "monday"
        return lambda q, k, v: attention(q / {divisor}, k[:, :, ::2], v[:, :, ::2])
"""


@pytest.fixture
def extended(box):
    package = box.folder / "harness/attnbench"
    shutil.copytree(ROOT / "harness/attnbench", package)
    box.env["PYTHONPATH"] = str(package.parent)

    def add(module, source, listing, last_entry):
        box.write(package / module, source)
        index = (package / module).with_name("__init__.py")
        index.write_text(
            re.sub(rf"(?ms)^({listing}\b[^\n]*= \(.*?),?\s*\)(?= *(#|$))", last_entry, index.read_text(), count=1)
        )

    feature = r"from attnbench.operators.softmax.features.temperature import Temperature\n\1, Temperature())"
    add("operators/softmax/features/temperature.py", FEATURE, "ALL", feature)
    add(
        "operators/softmax/masks/even.py",
        MASK,
        "_CLASSES",
        r"from attnbench.operators.softmax.masks.even import Even\n\1, Even)",
    )
    add("runtime/frameworks/beads.py", FRAMEWORK, "FRAMEWORKS", r'\1, "beads")')
    add("runtime/devices/abacus.py", DEVICE, "KINDS", r'\1, "abacus")')
    properties = package / "operators/softmax/properties.py"
    entry = 'Property("batch_name", str, str, None, "A name.", opt_in=True),'
    properties.write_text(properties.read_text().replace("LISTED = (", f"LISTED = ({entry}"))
    return box


def test_a_property_feature_mask_framework_and_device_each_need_only_what_the_page_says(extended):
    right = extended.plugin("right", PLUGIN.format(divisor="case.temperature"))
    forgetful = extended.plugin("forgetful", PLUGIN.format(divisor=1))
    case = (*SMALL, "--temperature", "2", "--mask", "even", "--batch-name", "monday")
    rows = extended.compare(*right, *forgetful, *case, device="abacus").rows
    assert rows.status.to_dict() == {"right": "ok", "forgetful": "wrong"}, rows.reason.to_list()
    assert rows.reason["forgetful"].startswith("temperature ignored")
    columns = ["temperature", "batch_name", "mask", "framework", "device_id"]
    assert rows.loc["right", columns].to_list() == [2, "monday", "even", "beads", "abacus:0"]
    assert "temperature 2" in extended.run("repro", "out.csv", "right").out


def test_an_operator_is_one_folder_and_one_line(box):
    package = box.folder / "harness/attnbench"
    shutil.copytree(ROOT / "harness/attnbench", package)
    box.env["PYTHONPATH"] = str(package.parent)
    box.write(package / "operators/toy/__init__.py", "")
    box.write(package / "operators/toy/operator.py", OPERATOR)
    registry = package / "operators/registry.py"
    registry.write_text(registry.read_text().replace('"linear")', '"linear", "toy")'))
    sums = {"right": "x.cumsum(2)", "other": "np.tri(x.shape[2], dtype=x.dtype) @ x", "wrong": "x.cumsum(2) - x"}
    plugins = [word for name, text in sums.items() for word in box.plugin(name, TOY_PLUGIN.format(text))]

    rows = box.compare(*plugins, "--operator", "running-sum", "--gain", "2", *SMALL).rows
    assert rows.status.to_dict() == {"right": "ok", "other": "ok", "wrong": "wrong"}, rows.reason.to_list()
    assert rows.loc["right", ["operator", "gain"]].to_list() == ["running-sum", 2]
    assert rows.time_ms["right"] > 0
    assert "gain 2" in box.run("show", "out.csv").out
    assert "gain 2" in box.run("why", "out.csv", "right", "other").out
    assert box.run("diff", "out.csv", "out.csv").code == 0
    assert box.run("report", "out.csv", "--out", "report.html").code == 0
    assert "running-sum" in (box.folder / "report.html").read_text()
    checked = box.run("check", "right.py", "wrong.py", "--device", "cpu", "--phase", "fwd", "--head-dim", "16")
    assert re.search(r"running-sum: basic +ok +WRONG", checked.out), checked.out
    assert "--operator running-sum" in checked.out  # the command of its smallest failure
