"""Finding out at start, and in plain words, that a server cannot serve as a store."""

from askonce.stores.redis.node import Denied, Refused
from askonce.stores.redis.server import Script, Server

_ABOUT = Script("return redis.call('INFO', 'replication', 'cluster')", even_when_full=True)
_ADVICE = {
    "NOPERM": "the user needs the rights that docs/redis.md lists",
    "ACL failure": "the user needs the rights that docs/redis.md lists",
    "MOVED": "this is a cluster, so the URL must begin with redis+cluster://",
    "READONLY": "this is a replica; name the primary",
    "unknown command": "if this is a sentinel, the URL must begin with redis+sentinel://",
    "near '#'": "Redis 7 or later is needed",
    "DB index": "name a database that exists",
}


async def vet(server: Server, key: str) -> None:
    """Raises Denied for what the operator must change, and StoreError for what may pass."""
    await server.survey()
    try:
        about = await server.run(_ABOUT([key]))
    except Refused as error:
        for sign, advice in _ADVICE.items():
            # Behind Sentinel or in a cluster, these two are moments of a failover.
            passing = sign in ("MOVED", "READONLY") and server.location.kind != "standalone"
            if sign in str(error) and not passing:
                raise Denied(f"{error}; {advice}") from None
        raise
    if b"cluster_enabled:1" in about and server.location.kind != "cluster":
        raise Denied(f"Redis at {server.location.seeds[0]}: {_ADVICE['MOVED']}")
    if b"master_replid:" not in about:
        raise Denied("this server does not tell its replication id, so lost writes would go unnoticed")
