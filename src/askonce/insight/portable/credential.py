"""The credential under which entries are filed, sent as the official SDKs send it."""

from msgspec import Struct

from askonce.core.digest import fingerprint

Headers = tuple[tuple[str, str], ...]
NO_CREDENTIAL = "none"


class Credential(Struct, frozen=True):
    key: str | None
    header: str | None = None
    """By default the one that the API's own SDK uses."""

    def __repr__(self) -> str:
        return f"Credential({self.fingerprint})"

    @property
    def fingerprint(self) -> str:
        return NO_CREDENTIAL if self.key is None else fingerprint(self.key)

    def headers(self, path: str) -> Headers:
        if self.key is None:
            return ()
        name = self.header or ("x-api-key" if path.startswith("/v1/messages") else "authorization")
        return ((name, f"Bearer {self.key}" if name == "authorization" else self.key),)
