"""What a front tells the semantic tier about a request. Importing this loads no model library."""

from msgspec import Struct

from askonce.settings.semantic import SemanticPolicy


class Question(Struct, frozen=True, kw_only=True):
    scope: str
    """The digest of the request's whole identity except `text` (and `image`). Nothing crosses scopes."""
    text: str
    model: str = ""
    """Evidence is pooled over the scopes of one service, model and policy, and starts anew with them."""
    service: str = ""
    policy: str = ""
    generation: str = ""
    """Changes when another model comes to answer under the same name."""
    rules: SemanticPolicy = SemanticPolicy()
    image: bytes | None = None
    """An inline frame. Then only the frame may differ, and `text` is a hard filter."""
