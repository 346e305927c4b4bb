"""What backends need, environments built by uv, and the doctor."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from attnbench.errors import InputError
from attnbench.plan.environments.faults import known_fault
from attnbench.runtime.frameworks import open_framework
from stored_rows import invoke
from support import RIGHT_NUMPY, SMALL, Sandbox


def needing(*requirements):
    return f"# /// script\n# dependencies = {json.dumps(requirements)}\n# ///\n"


def wheel(folder, name, version, source=""):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        info = f"{name}-{version}.dist-info"
        archive.writestr(f"{name}.py", source)
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")


def test_nothing_is_built_unasked_and_each_need_has_its_reason(box):
    sources = {
        "served": needing("numpy>=1", "absent; python_version < '3'"),
        "too-new": needing("numpy<1"),
        "lacking": needing("absent") + "import absent",
        "old-python": "# /// script\n# requires-python = '<3'\n# ///",
        "misspelt": "# /// script\n# dependences = []\n# ///",
        "bad-marker": needing("numpy; python_version ~= 'x'"),
        "garbled": "\n# /// script\n# dependencies = [numpy]\n# ///",
    }
    backends = [part for name, source in sources.items() for part in box.plugin(name, RIGHT_NUMPY, base=source)]
    rows = box.compare(*backends, *SMALL).rows
    assert rows.status.to_dict() == dict.fromkeys(sources, "unavailable") | {"served": "ok"} | dict.fromkeys(
        ("garbled", "misspelt", "bad-marker"), "error"
    )
    assert "numpy<1, not the installed" in rows.reason["too-new"]
    assert "Python<3" in rows.reason["old-python"]
    assert "--install" in rows.reason["lacking"]
    assert "garbled.py" in rows.reason["garbled"]
    assert "line 3" in rows.reason["garbled"]
    assert not (box.folder / "cache/environments").exists()


@pytest.mark.downloads
def test_an_environment_is_built_once_and_then_serves_offline(box):
    for version in ("2.0", "3.0"):
        wheel(box.folder / "wheels", "tiny_kernel_for_tests", version)
    box.env |= {"UV_FIND_LINKS": str(box.folder / "wheels"), "ATTNBENCH_LATEST": "0"}
    source = """
        import importlib.metadata, tiny_kernel_for_tests
        assert sorted(found.name for found in importlib.metadata.distributions()) == ["numpy", "tiny_kernel_for_tests"]
    """
    tested = '# tool.attnbench.tested = ["tiny_kernel_for_tests==2.0"]\n# ///\n'
    declaration = needing("tiny_kernel_for_tests").replace("# ///\n", tested)
    guest = box.plugin("guest", source, base=declaration + RIGHT_NUMPY)
    hopeless = box.plugin("hopeless", needing("numpy<1", "numpy>1"))
    outcome = box.compare(*guest, *hopeless, *box.plugin("host"), *SMALL, "--install")
    rows = outcome.rows
    assert rows.status.to_dict() == {"guest": "ok", "hopeless": "unavailable", "host": "ok"}, rows.reason
    assert "Building an environment for guest" in outcome.err
    assert "could not be built" in rows.reason["hopeless"]
    assert rows.versions["guest"] == f"{rows.versions['host']} tiny_kernel_for_tests=2.0"

    again = box.compare(*guest, *SMALL, out="again.csv", env=box.env | {"PATH": "", "UV_OFFLINE": "1"})
    assert again.rows.status["guest"] == "ok"
    assert "Building" not in again.err


@pytest.mark.downloads
def test_a_rebuilt_wheel_is_installed_anew(box):
    url = (box.folder / "wheels/kern-1.0-py3-none-any.whl").as_uri()
    plugin = box.plugin(
        "mine", "import attnbench, kern\ndef prepare(case): attnbench.note(detail=kern.BUILD); return run"
    )
    for build in ("first", "second"):
        wheel(box.folder / "wheels", "kern", "1.0", f"BUILD = {build!r}")
        outcome = box.compare(*plugin, *SMALL, "--require", f"mine=kern @ {url}", "--install", "--overwrite")
        assert outcome.rows.detail["mine"] == build


@pytest.mark.downloads
def test_a_plugins_sources_beat_the_package_of_that_name_on_pypi(box):
    wheel(box.folder / "wheels", "mdurl", "0.0.1", "ORIGIN = 'index'")
    wheel(box.folder / "wheels", "idna", "0.1", "ORIGIN = 'path'")
    box.write("index/mdurl/index.html", '<a href="../../wheels/mdurl-0.0.1-py3-none-any.whl">mdurl</a>')
    declaration = """
        # /// script
        # dependencies = ["mdurl", "idna"]
        # tool.uv.sources = { mdurl = { index = "own" }, idna = { path = "../wheels/idna-0.1-py3-none-any.whl" } }
        # tool.uv.index = [{ name = "own", url = "../index", explicit = true }]
        # ///
        import attnbench, idna, mdurl
        def prepare(case):
            attnbench.note(detail=f"{mdurl.ORIGIN} {idna.ORIGIN}")
            return run
    """
    plugin = box.plugin("plugins/mine", declaration)
    unasked = box.compare(*plugin, *SMALL, out="unasked.csv")
    assert "add --install to follow its tool.uv.sources" in unasked.err
    rows = box.compare(*plugin, *SMALL, "--install").rows
    assert rows.detail["mine"] == "index path", rows.reason["mine"]


@pytest.mark.slow
@pytest.mark.downloads
def test_two_versions_of_jax_share_a_table(tmp_path):
    box = Sandbox(tmp_path)  # unlike the fixture, it lets XLA compile as it does for users
    backends = ("--backend", "jax-xla", "--backend", "jax-xla@old", "--require", "jax-xla@old=jax==0.9.2")
    rows = box.compare(*backends, *SMALL, "--install").rows
    assert list(rows.status) == ["ok", "ok"], rows.reason
    assert (
        rows.versions["jax-xla@old"].split()[:2]
        == ["jax=0.9.2", "jaxlib=0.9.2"]
        != rows.versions["jax-xla"].split()[:2]
    )
    assert "--require jax-xla@old=jax==0.9.2" in box.run("repro", "out.csv", "jax-xla@old").out


@pytest.mark.downloads
def test_tokamax_is_right_in_the_environment_that_it_declares(box):
    box.env.pop("XLA_FLAGS", None)  # they are for the JAX that is installed here, and another aborts on them
    features = ("--kv-heads", "2", "--softcap", "5", "--value-dim", "8", "--scale", "0.3", "--phase", "fwdbwd")
    # It needs a newer Python than 3.11, and uv does not see those of pyenv that are not selected.
    box.env["PATH"] += "".join(f":{folder}" for folder in Path.home().glob(".pyenv/versions/3.1[23]*/bin"))
    box.env["UV_PYTHON_DOWNLOADS"] = "never"
    table = box.compare("--backend", "tokamax", *SMALL, *features, "--mask", "window:9,prefix-lm:7", "--install").table
    if "nor download Python" in str(table.reason[0]):
        pytest.skip("needs Python 3.12 or 3.13")
    assert list(table.status) == ["ok", "ok"], table.reason


def test_a_missing_python_is_named_with_the_remedy(box):
    plugin = box.plugin("future", '# /// script\n# requires-python = ">=3.99"\n# ///')
    reason = box.compare(*plugin, *SMALL, "--install", env=box.env | {"UV_PYTHON_DOWNLOADS": "never"}).table.reason[0]
    assert re.search(r"nor download Python \S*3.99\S* Put one on PATH", reason)


def test_a_jax_without_mha_is_pointed_to_its_successor(box):
    box.write("site/sitecustomize.py", "import sys\nsys.modules['jax.experimental.pallas.ops.gpu.attention'] = None")
    row = box.compare("--backend", "jax-pallas", *SMALL, "--import-path", "jax-pallas=site").rows.loc["jax-pallas"]
    assert row.status == "unavailable"
    assert "successor is the backend tokamax" in row.reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--require", "jax==0.9.2"], "BACKEND=REQUIREMENT"),
        (["--require", "jax-xla=--index-url x"], "not a requirement"),
        (["--backend", "jax-naive@old", "--require", "jax-naive=jax"], "Write jax-naive@old"),
        (["--require", "jax-xla@odl=jax"], "unknown backend"),
        (["--require", "jax-xla=jax", "--python", f"jax-xla={sys.executable}"], "Choose one"),
    ],
)
def test_a_bad_wish_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        invoke("compare", "--backend", "jax-xla", *options)


def test_the_doctor_names_the_cause_of_real_faults(box):
    def build(name, source, *flags):
        box.write("source.c", source)
        subprocess.run(["gcc", "-shared", "-fPIC", "source.c", "-o", name, *flags], cwd=box.folder, check=True)

    build("libcudart.so.9", "int launch(void) { return 0; }", "-Wl,-soname,libcudart.so.9")
    build("for_old_cuda.so", "int launch(void); int f(void) { return launch(); }", "./libcudart.so.9")
    (box.folder / "libcudart.so.9").unlink()
    build("for_other_torch.so", "extern int c10_symbol; int f(void) { return c10_symbol; }")
    plugins = [box.plugin(name, f"import for_{name}")[1] for name in ("old_cuda", "other_torch")]
    healthy = box.plugin("fine")[1]
    env = box.env | {"CXX": "/nonexistent", "TORCHINDUCTOR_CACHE_DIR": str(box.folder / "empty")}
    outcome = box.run("doctor", "--device", "cpu", healthy, *plugins, "torch-flex", "jax-cudnn", env=env)
    lines = {line.split()[0]: line for line in outcome.out.splitlines() if line}
    assert outcome.code == 1
    assert lines["fine"].split()[1] == "ok"
    assert "host" in lines["timer"]
    assert "needs cuda" in lines["jax-cudnn"]
    for backend, cause in (("old_cuda", "built for CUDA 9"), ("other_torch", "ABI"), ("torch-flex", "no compiler")):
        assert cause in lines[backend].partition("Cause: ")[2].partition("Fix: ")[0], lines[backend]
        assert lines[backend].split()[1] == "unavailable"
    assert box.run("doctor", "--device", "cpu", healthy).code == 0


def test_a_cpu_only_build_is_named_as_such():
    import torch

    if torch.version.cuda:
        pytest.skip("this torch is a CUDA build")
    with pytest.raises(ImportError) as caught:
        open_framework("torch", "cuda")
    assert "CPU-only build" in known_fault(str(caught.value))


def test_a_gpu_that_jax_cannot_open_is_not_blamed_on_the_driver():
    reason = "jax 0.11.2 has its CUDA plugin, and cannot use this GPU (no supported devices found for platform CUDA)"
    assert "the GPU is full" in known_fault(reason)
