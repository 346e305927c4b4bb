"""`--model OWNER/MODEL`, against a hub on the loopback interface."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

CONFIG = json.dumps({"model_type": "llama", "hidden_size": 96, "num_attention_heads": 6}).encode()
ANSWERS = {"open": (200, ""), "gated": (401, "GatedRepo"), "adapter": (404, "EntryNotFound")}

# In a process of its own, because huggingface_hub reads its settings when it is imported.
RESOLVE = """
import sys
from attnbench.errors import InputError
from attnbench.plan.sources import CaseSource

for model in sys.argv[1:]:
    try:
        print(CaseSource(model=model).resolve("cpu", "float32")[1].cases[0].head_dim)
    except InputError as error:
        print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        status, code = ANSWERS.get(self.path.split("/")[2], (404, "RepoNotFound"))
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": "a" * 40, "ETag": '"one"', "Content-Length": len(CONFIG)}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONFIG)


@pytest.fixture
def hub(box):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        box.env = {name: value for name, value in box.env.items() if not name.startswith(("HF_", "HUGGING"))} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(box.folder / "cache"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        yield server
        server.shutdown()


def answers(box, *models):
    command = [sys.executable, "-c", RESOLVE, *models]
    return subprocess.check_output(command, env=box.env, cwd=box.folder, text=True).splitlines()


def test_only_the_config_is_fetched_and_then_serves_offline(box, hub):
    assert answers(box, "lab/open") == ["16"]
    assert {path for path in hub.asked if "lab/open" in path} == {"/lab/open/resolve/main/config.json"}
    box.env["HF_HUB_OFFLINE"] = "1"
    cached, other = answers(box, "lab/open", "lab/other")
    assert cached == "16"
    assert "cannot be reached" in other


def test_a_refusal_names_its_cause(box, hub):
    causes = {
        "lab/gated": "the model is gated",
        "lab/typo": "neither a path here nor a model on the hub",
        "lab/adapter": "the hub has no config.json",
        "mine/config.json": "no such file or folder",
    }
    for answer, cause in zip(answers(box, *causes), causes.values(), strict=True):
        assert cause in answer
    assert not any("mine" in path for path in hub.asked)
