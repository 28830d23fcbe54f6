"""The parts of a gateway, in the order in which they start."""

from askonce.gateway.app import Part
from askonce.gateway.capturing import capturing
from askonce.gateway.events.part import event_feeds
from askonce.gateway.operations.part import operations
from askonce.gateway.replicas.part import prefix_tier
from askonce.gateway.routes import basic_routes
from askonce.gateway.semantic import semantic_tier

PARTS: list[Part] = [
    basic_routes,
    semantic_tier,
    event_feeds,
    prefix_tier,
    capturing,
    operations,
]
