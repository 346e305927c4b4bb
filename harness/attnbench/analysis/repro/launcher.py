"""Unpacks the carried files, and runs the script's sections, each as a module of its own."""

import faulthandler
import os
import sys
import tempfile
from pathlib import Path
from types import ModuleType

HEADING = "# ======== "
FOLDER = "$CARRIED"  # in a property of the case: where the files are unpacked


def run_section(script: Path, title: str, package: str = "") -> ModuleType:
    before, heading, rest = script.read_text("utf-8").partition(f"\n{HEADING}{title}\n")
    padding = "\n" * (before + heading).count("\n")  # so that tracebacks and compilers find the script's own lines
    module = ModuleType(f"{package}._{title.lower().replace(' ', '_')}".lstrip("."))
    module.__file__, module.__package__ = str(script), package
    sys.modules[module.__name__] = module
    exec(compile(padding + rest.partition(f"\n{HEADING}")[0], script, "exec"), vars(module))
    return module


def launch(script: Path, folder: Path) -> None:
    faulthandler.enable()
    for name, source in run_section(script, "Carried files").FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source.encode() if isinstance(source, str) else source)
    os.environ["ATTNBENCH_CACHE_DIR"] = str(folder / "cache")
    for name in [name for name in sys.modules if name.partition(".")[0] == "attnbench"]:
        del sys.modules[name]
    # As in a worker, the plugin's helpers come after what is installed, and the script's folder does not count.
    others = sys.path[1:] if Path(sys.path[0]).resolve() == script.parent else sys.path
    sys.path[:] = [str(folder), *others, str(folder / "beside-plugin")]

    driver = run_section(script, "The row")
    row = driver.ROW
    for name, value in row["case"].items():
        row["case"][name] = value.replace(FOLDER, str(folder)) if isinstance(value, str) else value
    driver.main(lambda: run_section(script, "The plugin", row["package"]), row)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        try:
            launch(Path(__file__).resolve(), Path(temporary))
        except Exception:
            sys.excepthook(*sys.exc_info())  # now, while the carried files are there to quote
            sys.exit(1)
    sys.exit()
