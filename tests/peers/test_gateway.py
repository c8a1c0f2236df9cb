"""The official Python client, through the gateway, to the filesystem, memory and git servers."""

import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Any

import anyio
import mcp_types as t
import pytest
from conftest import ONCEWARD, Scene, wait_until
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("mode", ["auto", "legacy"])]


def git(repo: Path, *words: str) -> str:
    return subprocess.run(["git", "-C", repo, *words], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def work(scene: Scene) -> Path:
    """A git repository, and a drafted file of the three servers with a few entries filled in."""
    work = scene.folder / "work"
    work.mkdir()
    git(work, "init")
    git(
        work,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "commit",
        "--allow-empty",
        "-m",
        "first",
    )
    servers = {
        "files": {"command": "mcp-server-filesystem", "args": [str(work)]},
        "memory": {
            "command": "mcp-server-memory",
            "env": {"MEMORY_FILE_PATH": str(scene.folder / "memory.jsonl")},
        },
        "git": {"command": "mcp-server-git", "args": ["--repository", str(work)]},
    }
    config = scene.folder / "mcp.json"
    config.write_text(json.dumps({"mcpServers": servers}))
    subprocess.run([ONCEWARD, "mcp", "init", "--config", config, "--write"], check=True)
    drafted = json.loads(config.read_text())
    assert drafted["tools"]["files.read_text_file"]["effect"] == "read"
    names = "{{ output.structuredContent.entities | map(attribute='name') | list }}"
    drafted["tools"]["memory.create_entities"] |= {
        "approval": "none",
        "undo": {"mcp": {"tool": "delete_entities", "arguments": {"entityNames": names}}},
    }
    for tool in ["git.git_add", "git.git_commit"]:
        drafted["tools"][tool] |= {"approval": "none"}
    config.write_text(json.dumps(drafted))
    return work


def connect(scene: Scene, mode: Any, **options: Any) -> Client:  # noqa: ANN401
    script = 'echo $$ > gateway.pid; exec "$0" mcp --config mcp.json'
    return Client(
        StdioServerParameters(command="sh", args=["-c", script, ONCEWARD], cwd=scene.folder),
        mode=mode,
        **options,
    )


def text(result: t.CallToolResult) -> str:
    return "\n".join(part.text for part in result.content if isinstance(part, t.TextContent))


async def test_a_person_approves_a_write_at_the_client(scene: Scene, work: Path, mode: str) -> None:
    questions = []

    async def answer(_: object, asked: t.ElicitRequestParams) -> t.ElicitResult:
        questions.append(asked.message)
        return t.ElicitResult(action="accept", content={"approve": "yes.txt" in asked.message})

    async with connect(scene, mode, elicitation_callback=answer) as client:
        assert {"write_file", "read_graph", "git_log"} <= {
            tool.name for tool in (await client.list_tools()).tools
        }
        assert not (
            await client.call_tool("write_file", {"path": str(work / "yes.txt"), "content": "a"})
        ).is_error
        assert "denied" in text(
            await client.call_tool("write_file", {"path": str(work / "no.txt"), "content": "b"})
        )
        assert text(await client.call_tool("read_text_file", {"path": str(work / "yes.txt")})) == "a"
    assert len(questions) == 2
    assert [file.name for file in work.glob("*.txt")] == ["yes.txt"]


async def test_cancel_undoes_what_the_agent_did_after_it_has_left(
    scene: Scene, work: Path, mode: str
) -> None:
    entities = [{"name": name, "entityType": "city", "observations": []} for name in ["Porto", "Lisbon"]]
    (scene.folder / "memory.jsonl").write_text(json.dumps({"type": "entity"} | entities[0]))
    async with connect(scene, mode) as client:
        assert not (await client.call_tool("create_entities", {"entities": entities})).is_error
    assert "Lisbon" in (scene.folder / "memory.jsonl").read_text()
    assert scene.onceward("cancel", scene.onceward("list")[0]["task"])["state"] == "cancelled"
    left = (scene.folder / "memory.jsonl").read_text().splitlines()
    assert [json.loads(line)["name"] for line in left] == ["Porto"]


async def test_a_commit_that_a_kill_leaves_unknown_is_not_made_again(
    scene: Scene, work: Path, mode: str
) -> None:
    # The hook runs once the commit is made, and keeps the server from answering.
    hook = work / ".git/hooks/post-commit"
    hook.write_text(f"#!/bin/sh\ntouch {scene.folder}/committed\nsleep 2\n")
    hook.chmod(0o755)
    (work / "a.txt").write_text("a")
    repo = {"repo_path": str(work)}

    def kill_the_gateway() -> None:
        wait_until((scene.folder / "committed").exists)
        os.kill(int((scene.folder / "gateway.pid").read_text()), signal.SIGKILL)

    async with connect(scene, mode) as client, anyio.create_task_group() as group:
        await client.call_tool("git_add", repo | {"files": ["a.txt"]})
        group.start_soon(anyio.to_thread.run_sync, kill_the_gateway)
        with pytest.raises(MCPError):
            await client.call_tool("git_commit", repo | {"message": "Add a"})

    async with connect(scene, mode) as client:
        (work / "b.txt").write_text("b")
        git(work, "add", "b.txt")
        assert "unknown" in text(await client.call_tool("git_commit", repo | {"message": "Add a"}))
        assert "held" in text(await client.call_tool("git_commit", repo | {"message": "Add a, again"}))
        assert git(work, "log", "--format=%s") == "Add a\nfirst\n"

        [case] = scene.onceward("cases")
        scene.onceward("decide", case["id"], "applied")
        assert "applied" in text(await client.call_tool("git_commit", repo | {"message": "Add a"}))
        assert not (await client.call_tool("git_commit", repo | {"message": "Add b"})).is_error
    assert git(work, "log", "--format=%s") == "Add b\nAdd a\nfirst\n"
