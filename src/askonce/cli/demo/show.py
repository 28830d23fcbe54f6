"""The demo from start to end."""

import asyncio
import logging
import random
import secrets
import signal
from contextlib import AsyncExitStack, suppress

import typer
from msgspec.structs import replace

from askonce.cli.demo import acts
from askonce.cli.demo.encoder import fetch
from askonce.cli.demo.script import QUESTIONS, TOPICS
from askonce.cli.demo.stage import ENCODER, SYSTEM, Stage, set_stage
from askonce.gateway.operations.tiers import semantic_of
from askonce.gateway.semantic import semantic_tier
from askonce.settings.audit import AuditSettings

_CUSTOMERS = 6
_WORDINGS = [wording for topic in TOPICS for wording in topic.wordings]
_ENDINGS = ("Thanks.", "Thank you!", "Please.", "Many thanks.")


async def run(port: int, download_seconds: float | None, dashboard: bool) -> None:
    # The gateway's advice on sampled requests would interrupt the act that shows them.
    logging.getLogger("askonce").setLevel(logging.ERROR)
    if (task := asyncio.current_task()) is not None:
        with suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    async with set_stage(port) as stage, AsyncExitStack() as stack:
        typer.echo(f"The real gateway runs at {stage.url}, before a scripted model that takes its time.")
        for act in (acts.repeat, acts.herd, acts.refusal, acts.invalidation, acts.prefixes):
            await act(stage)
        acts.title("6. Semantic tier: the same question in other words")
        await _semantic(stage, stack, download_seconds)
        stats = await stage.admin("stats")
        saved = stats["saved"]["prompt_tokens"] + stats["saved"]["completion_tokens"]
        typer.echo(
            f"\n{stats['requests']} requests, {stage.model.calls} model calls, {saved:,} tokens saved."
        )
        typer.echo("Next: askonce serve --upstream URL, and point your SDK's base URL at it.")
        if not dashboard:
            typer.echo("To see the dashboard: askonce demo --dashboard")
            return
        typer.echo(f"\nDashboard: {stage.url}/_askonce/#token={stage.token}\nPress Ctrl-C to stop.")
        stage.model.seconds = 0.4
        stage.gateway.configure(replace(stage.gateway.settings, audit=AuditSettings(rate=0.2)))
        await asyncio.gather(*(_customer(stage) for _ in range(_CUSTOMERS)))


async def _semantic(stage: Stage, stack: AsyncExitStack, seconds: float | None) -> None:
    if seconds is None:
        return acts.remark("Skipped, as asked.")
    fetching = asyncio.create_task(fetch(ENCODER, seconds))
    if not (await asyncio.wait([fetching], timeout=2))[0]:
        acts.remark(f"Loading its encoder, which is downloaded once (waiting {seconds:g} s at most)...")
    if (why := await fetching) is not None:
        return acts.remark(f"Skipped: {why}.")
    await stack.enter_async_context(semantic_tier(stage.gateway))
    tier = semantic_of(stage.gateway)
    assert tier is not None
    return await acts.paraphrases(stage, tier)


async def _customer(stage: Stage) -> None:
    """Mostly the common questions; now and then a sampled one, or a prompt spoilt by a request id."""
    while True:
        chance, question = random.random(), QUESTIONS[int(random.random() ** 4 * len(QUESTIONS))]
        if chance < 0.03:
            await stage.ask(question, system=f"Request {secrets.token_hex(8)}. {SYSTEM}")
        elif chance < 0.1:
            await stage.ask(f"{random.choice(_WORDINGS)} {random.choice(_ENDINGS)}")
        else:
            await stage.ask(question, temperature=0.8 * (chance < 0.14))
        await asyncio.sleep(random.expovariate(6))
