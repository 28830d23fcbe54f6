"""The credential under which entries are filed. The header that carries it is part of the key."""

from msgspec import Struct

from askonce.core.digest import fingerprint

Headers = tuple[tuple[str, str], ...]
NO_CREDENTIAL = "none"


class Credential(Struct, frozen=True):
    key: str | None
    header: str = "authorization"

    def __repr__(self) -> str:
        return f"Credential({self.fingerprint})"

    @property
    def fingerprint(self) -> str:
        return NO_CREDENTIAL if self.key is None else fingerprint(self.key)

    @property
    def headers(self) -> Headers:
        if self.key is None:
            return ()
        return ((self.header, f"Bearer {self.key}" if self.header == "authorization" else self.key),)
