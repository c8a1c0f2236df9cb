"""A server on the official SDK, with the tools, prompts and resources that the conformance suite asks for."""

import base64
import sys
from typing import Annotated, Any

import anyio
import mcp_types as t
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.prompts.base import UserMessage
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel, Field

server = MCPServer("sample", version="1", log_level="ERROR")
BYTES = base64.b64encode(b"sample").decode()
IMAGE = t.ImageContent(type="image", data=BYTES, mime_type="image/png")
Result = str | t.InputRequiredResult


class Person(BaseModel):
    username: str
    email: str


def embedded(uri: str) -> t.EmbeddedResource:
    return t.EmbeddedResource(
        type="resource", resource=t.TextResourceContents(uri=uri, mime_type="text/plain", text="x")
    )


def form(field: str, kind: str = "string") -> t.ElicitRequest:
    schema = {"type": "object", "properties": {field: {"type": kind}}, "required": [field]}
    return t.ElicitRequest(
        params=t.ElicitRequestFormParams(message=f"Your {field}?", requested_schema=schema)
    )


QUESTION = t.SamplingMessage(role="user", content=t.TextContent(type="text", text="Capital of France?"))
SAMPLE = t.CreateMessageRequest(params=t.CreateMessageRequestParams(messages=[QUESTION], max_tokens=100))


def needs(ctx: Context, state: str | None = None, **requests: Any) -> Result:  # noqa: ANN401
    answers = ctx.input_responses or {}
    if all(key in answers for key in requests):
        return f"state-ok: {answers}"
    return t.InputRequiredResult(input_requests=requests, request_state=state)


def add_tool(name: str, run: Any) -> None:  # noqa: ANN401
    server.add_tool(run, name=f"test_{name}", description=name, structured_output=False)


def add_asking_tool(name: str, state: str | None = None, **requests: Any) -> None:  # noqa: ANN401
    def run(ctx: Context) -> Result:
        return needs(ctx, state, **requests)

    add_tool(f"input_required_result_{name}", run)


def tool(run: Any) -> None:  # noqa: ANN401
    add_tool(run.__name__, run)


add_tool("simple_text", lambda: "Some text.")
add_tool("image_content", lambda: IMAGE)
add_tool("audio_content", lambda: t.AudioContent(type="audio", data=BYTES, mime_type="audio/wav"))
add_tool("embedded_resource", lambda: embedded("test://embedded-resource"))
add_tool("multiple_content_types", lambda: ["Text.", IMAGE, embedded("test://mixed-content-resource")])
add_tool("error_handling", lambda: 1 / 0)
add_asking_tool("elicitation", user_name=form("name"))
add_asking_tool("sampling", capital_question=SAMPLE)
add_asking_tool("list_roots", client_roots=t.ListRootsRequest())
add_asking_tool("request_state", "asked", confirm=form("ok", "boolean"))
add_asking_tool("tampered_state", "asked", confirm=form("ok", "boolean"))
add_asking_tool(
    "multiple_inputs", "asked", user_name=form("name"), greeting=SAMPLE, client_roots=t.ListRootsRequest()
)


@tool
def input_required_result_multi_round(ctx: Context) -> Result:
    if ctx.request_state is None:
        return needs(ctx, "first", step1=form("name"))
    return needs(ctx, "second", step2=form("color"))


@tool
def input_required_result_capabilities(ctx: Context) -> Result:
    can_elicit = ctx.client_capabilities and ctx.client_capabilities.elicitation is not None
    return needs(ctx, question=form("name") if can_elicit else SAMPLE)


@tool
def streaming_elicitation(ctx: Context) -> Result:
    return needs(ctx, user_name=form("name"))


@tool
def missing_capability(ctx: Context) -> str:
    if not ctx.client_capabilities or ctx.client_capabilities.sampling is None:
        raise MCPError(
            code=-32021, message="It needs sampling.", data={"requiredCapabilities": {"sampling": {}}}
        )
    return "It has sampling."


@tool
def custom_headers(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return region


@tool
async def tool_with_logging(ctx: Context) -> str:
    for line in ["started", "working", "completed"]:
        await ctx.info(line)
        await anyio.sleep(0.05)
    return "Logged."


@tool
async def logging_tool(ctx: Context) -> str:
    await ctx.info("working")
    return "Logged."


@tool
async def tool_with_progress(ctx: Context) -> str:
    for done in [0, 50, 100]:
        await ctx.report_progress(done, 100)
        await anyio.sleep(0.05)
    return "Done."


@tool
async def sampling(prompt: str, ctx: Context) -> str:
    return (
        str(await ctx.session.create_message([QUESTION], max_tokens=100, related_request_id=ctx.request_id))
        + prompt
    )


@tool
async def elicitation(message: str, ctx: Context) -> str:
    return str(await ctx.elicit(message, Person))


@tool
async def trigger_tool_change(ctx: Context) -> str:
    await ctx.notify_tools_changed()
    return "Changed."


@tool
async def trigger_prompt_change(ctx: Context) -> str:
    await ctx.notify_prompts_changed()
    return "Changed."


@server.prompt(description="Asks first.")
def test_input_required_result_prompt(ctx: Context) -> Result:
    return needs(ctx, user_context=form("context"))


@server.resource("test://template/{id}/data", description="By id.")
def templated(id: str) -> str:
    return f"Data for {id}"


@server.completion()
async def complete(*_: object) -> t.Completion:
    return t.Completion(values=["paris"])


for name, make in {
    "simple_prompt": lambda: "A prompt.",
    "prompt_with_arguments": lambda arg1, arg2: f"{arg1} and {arg2}",
    "prompt_with_embedded_resource": lambda resourceUri: [UserMessage(content=embedded(resourceUri))],
    "prompt_with_image": lambda: [UserMessage(content=IMAGE)],
}.items():
    server.prompt(name=f"test_{name}", description=name)(make)
server.resource("test://static-text", name="text", description="Text.", mime_type="text/plain")(
    lambda: "Text."
)
server.resource("test://static-binary", name="bytes", description="Bytes.", mime_type="image/png")(
    lambda: b"x"
)

if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1]))
