"""What the tests against other people's programs share."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

CHECKOUT = Path(__file__).parents[2]
ONCEWARD = os.environ.get("ONCEWARD_BINARY", str(CHECKOUT / "target/debug/onceward"))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, "it never came to be"
        time.sleep(0.02)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Scene:
    """A folder to run programs in. Those that were started are ended with it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.started: list[subprocess.Popen[bytes]] = []

    def start(self, argv: list[str], port: int | None = None, **env: str) -> subprocess.Popen[bytes]:
        with (self.folder / f"output-{len(self.started)}").open("w") as output:
            process = subprocess.Popen(
                argv, cwd=self.folder, env=os.environ | env, stdout=output, stderr=output
            )
        self.started.append(process)
        if port:
            wait_until(lambda: is_listening(port) or process.poll() is not None)
        return process

    def onceward(self, *words: str) -> Any:  # noqa: ANN401
        ran = subprocess.run([ONCEWARD, *words, "--json"], cwd=self.folder, capture_output=True, text=True)
        assert ran.returncode != 2, ran.stderr
        return json.loads(ran.stdout)


@pytest.fixture
def scene(tmp_path: Path) -> Iterator[Scene]:
    scene = Scene(tmp_path)
    yield scene
    for process in reversed(scene.started):
        process.terminate()
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"
