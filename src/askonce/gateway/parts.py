"""The parts of a gateway, in the order in which they start."""

from askonce.gateway.app import Part
from askonce.gateway.routes import basic_routes

PARTS: list[Part] = [
    basic_routes,
]
