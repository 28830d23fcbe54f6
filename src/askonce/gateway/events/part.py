"""The gateway's part for events and reconcile: two admin routes, and the feeds in the background."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from askonce.exchange.messages import Request
from askonce.gateway.app import Gateway
from askonce.gateway.events.feeds import Feeds
from askonce.gateway.events.intake import take_events
from askonce.gateway.events.reconcile import take_listing


@asynccontextmanager
async def event_feeds(gateway: Gateway) -> AsyncIterator[None]:
    engine, settings, config = gateway.engine, gateway.settings.events, gateway.launch.config
    if config and settings.reconcile and "://" not in settings.reconcile:
        settings = replace(settings, reconcile=str(config.parent / Path(settings.reconcile).expanduser()))
    feeds = Feeds(engine, settings)

    async def progress(request: Request) -> object:
        return feeds.stats()

    gateway.admin.add("GET", "events", progress)
    gateway.admin.add("POST", "events", lambda request: take_events(engine, request.body))
    gateway.admin.add("POST", "reconcile", lambda request: take_listing(engine, request.body))
    try:
        await feeds.start()
        yield
    finally:
        await feeds.stop()
