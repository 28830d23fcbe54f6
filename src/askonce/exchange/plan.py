"""What is decided about a request before any I/O."""

from msgspec import Struct

from askonce.core.outcome import Reason
from askonce.engine.ask import Ask
from askonce.exchange.caller import Caller
from askonce.exchange.keys import KeyRing
from askonce.protocols.base import Api, Reading
from askonce.settings.policy import Policy
from askonce.settings.service import Service


class Target(Struct, frozen=True):
    """An upstream service, as a request reaches it."""

    name: str
    id: str
    settings: Service
    replicas: list[str]
    keys: KeyRing
    held_key: str = ""
    """The fingerprint of the provider's key, where the gateway holds it."""


class Plan(Struct, frozen=True):
    """Shared by every request with the same bytes, so it holds no prompt."""

    api: Api | None
    """None on a path that is passed through."""
    caller: Caller
    service: Target
    policy_name: str
    policy: Policy
    reading: Reading
    bypass: Reason | None
    voucher: str
    surroundings: str = ""
    """The digest of the identity outside the body, service and credential."""
    asks: tuple[Ask, ...] = ()
    """One; or one for each answer of a pool; or one for each input of a batch."""
    batch: bool = False
