"""The API against its own description, and the Python example against a kill."""

import json
import os
import subprocess
import sys
from pathlib import Path

from conftest import CHECKOUT, ONCEWARD, Scene, free_port, wait_until

EXAMPLES = CHECKOUT / "crates/onceward-server/examples"


def test_schemathesis_finds_no_fault(scene: Scene) -> None:
    port = free_port()
    scene.start([ONCEWARD, "demo", "--serve", "--listen", str(port)], port, ONCEWARD_TOKEN="the-token")
    argv = ["schemathesis", "--config-file", str(Path(__file__).with_name("schemathesis.toml")), "run"]
    argv += [f"http://127.0.0.1:{port}/openapi.json", "-H", "Authorization: Bearer the-token", "--seed", "1"]
    # One path never ends, and the other would write to made-up folders.
    argv += [
        "--max-examples",
        "15",
        "--phases",
        "coverage,fuzzing",
        "--exclude-path-regex",
        "/v1/(events|backup)",
    ]
    assert subprocess.run(argv, cwd=scene.folder, check=False).returncode == 0


def test_the_example_pays_once_though_it_is_killed_while_it_pays(scene: Scene) -> None:
    scene.start([ONCEWARD, "demo", "--services"])
    ledger, port = scene.folder / "output-0", free_port()
    wait_until(lambda: "\n" in ledger.read_text())
    env = {
        "API": ledger.read_text().split("=")[1].split()[0],
        "ONCEWARD_AGENT_TOKEN": "the-agents-token",
        "ONCEWARD_URL": f"http://127.0.0.1:{port}",
    }
    scene.start([ONCEWARD, "serve", "--listen", str(port), "--flows", str(EXAMPLES)], port, **env)
    argv = [sys.executable, str(EXAMPLES / "guard.py"), "7", "250"]

    def run() -> str:
        return subprocess.run(argv, env=os.environ | env, check=True, capture_output=True, text=True).stdout

    assert "a person has been asked" in run()
    scene.onceward("decide", scene.onceward("cases")[0]["id"], "approve")
    agent = scene.start(argv, **env)
    wait_until(lambda: "bank-1" in ledger.read_text())
    agent.kill()
    assert json.loads(run()) == {"id": "bank-1"}
    assert ledger.read_text().count("bank-") == 1
