"""Logs that tests write, and the offline commands run in the test's own process."""

import asyncio
import json

from typer.testing import CliRunner

from askonce.cli.main import app
from askonce.core.errors import AskonceError

KEY = "sk-first-secret"
BEARER = {"authorization": f"Bearer {KEY}"}


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def completion(text, model="m-1", finish="stop", prompt=100, output=50):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
    usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "model": model,
        "choices": [choice],
        "usage": usage,
    }


def invoke(*arguments, key=KEY):
    """The exit status, and all that was printed."""
    result = CliRunner().invoke(app, list(map(str, arguments)), env={"ASKONCE_KEY": key})
    if isinstance(result.exception, AskonceError):
        return 1, f"{result.output}{result.exception}"
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    return result.exit_code, result.output


async def offline(*arguments, key=KEY):
    """Beside a gateway or an origin that runs in the test's loop."""
    return await asyncio.to_thread(invoke, *arguments, key=key)
