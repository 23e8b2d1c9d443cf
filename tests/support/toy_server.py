"""An MCP server on the official SDK. With `http`, it prints its port and serves on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import Literal

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("toy")


@server.tool()
def add(a: int, b: int, mode: Literal["exact", "rough"] | None = None) -> int:
    """Adds two numbers ✓"""
    return a + b


@server.tool()
def facts() -> dict[str, object]:
    return {"pid": os.getpid(), "env": dict(os.environ), "cwd": str(Path.cwd()), "args": sys.argv[1:]}


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "")


@server.tool()
def repeat(text: str, times: int) -> str:
    return text * times


@server.tool()
def picture() -> Image:
    return Image(data=b"\x89PNG", format="png")


@server.tool()
def refuse() -> str:
    raise ToolError("no such customer")


@server.tool()
def crash() -> str:
    print("bad key", os.environ.get("TOY_KEY"), file=sys.stderr, flush=True)
    os._exit(3)


@server.tool()
async def hang(marker: str) -> str:
    Path(marker).touch()
    await anyio.sleep_forever()


@server.tool()
def spawn() -> int:
    quiet = dict.fromkeys(("stdin", "stdout"), subprocess.DEVNULL)
    return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"], **quiet).pid


if __name__ == "__main__":
    print("toy noise ✓", file=sys.stderr)
    if sys.argv[1:] == ["http"]:
        import uvicorn

        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
    else:
        server.run()
