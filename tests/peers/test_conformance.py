"""The official conformance suite scores through the gateway what it scores directly."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ONCEWARD, Scene, free_port

# The suite leaves requests for input unanswered and provokes errors. By default either would hold the tool.
TOOL_ENTRY = {
    "approval": "none",
    "outcomes": [
        {"when": "response.result.resultType == 'input_required'", "is": "transient"},
        {"when": "response.is_error", "is": "rejected"},
    ],
}


def passed(scene: Scene, port: int, revision: str) -> set[str]:
    """The checks that succeeded, in scenarios where none failed."""
    results = scene.folder / f"results-{port}"
    url = f"http://127.0.0.1:{port}/mcp"
    argv = [
        "conformance",
        "server",
        "--url",
        url,
        "--requirements",
        revision,
        "--timeout",
        "10000",
        "-o",
        str(results),
    ]
    subprocess.run(argv, capture_output=True, check=False)
    found = set()
    for file in results.glob("*/checks.json"):
        scenario, checks = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", file.parent.name), json.loads(file.read_text())
        if all(check["status"] != "FAILURE" for check in checks):
            found.add(scenario)
        found |= {f"{scenario}: {check['id']}" for check in checks if check["status"] == "SUCCESS"}
    return found


@pytest.mark.parametrize(
    ("server", "revision", "at_least"),
    [("sample", "2026-07-28", 180), ("sample", "2025-11-25", 80), ("everything", "2025-11-25", 55)],
)
def test_the_gateway_loses_no_check(scene: Scene, server: str, revision: str, at_least: int) -> None:
    direct, through = free_port(), free_port()
    if server == "sample":
        scene.start([sys.executable, str(Path(__file__).with_name("sample_server.py")), str(direct)], direct)
    else:
        scene.start(["mcp-server-everything", "streamableHttp"], direct, PORT=str(direct))
    config = scene.folder / "mcp.json"
    settings = {"mcpServers": {server: {"url": f"http://127.0.0.1:{direct}/mcp"}}, "repeat_window": "0s"}
    config.write_text(json.dumps(settings))
    drafted = scene.onceward("mcp", "init", "--config", "mcp.json")["tools"]
    # Every tool is a write, so that each call takes the longest way.
    config.write_text(json.dumps(settings | {"tools": {name: TOOL_ENTRY for name in drafted}}))
    scene.start([ONCEWARD, "mcp", "--config", "mcp.json", "--listen", str(through), "--no-token"], through)

    directly, through_gateway = passed(scene, direct, revision), passed(scene, through, revision)
    print(f"{server} {revision}: {len(directly)} directly, {len(through_gateway)} through the gateway")
    assert len(directly) >= at_least
    assert directly - through_gateway == set()
