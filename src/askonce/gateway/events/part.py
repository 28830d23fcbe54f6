"""The gateway's part for events and reconcile: two admin routes, and the feeds in the background."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from askonce.exchange.messages import Request
from askonce.gateway.app import Gateway
from askonce.gateway.events.feeds import Feeds
from askonce.gateway.events.intake import take_events
from askonce.gateway.events.reconcile import take_listing


@asynccontextmanager
async def event_feeds(gateway: Gateway) -> AsyncIterator[None]:
    engine = gateway.engine
    feeds = Feeds(engine, gateway.settings.events)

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
