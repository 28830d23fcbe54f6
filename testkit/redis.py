"""Real Redis and Valkey servers on loopback: standalone, TLS, Sentinel and Cluster.

Each is a context manager with a `url`. The fixtures at the end share one of each per test process;
a test that kills or freezes a server starts its own.
"""

import itertools
import os
import secrets
import select
import signal
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import quote

import hiredis
import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from askonce.stores.redis.node import Node, Silent
from testkit.programs import program

PATIENT = "timeout=20"
"""In test URLs, so that a busy machine does not open the breaker."""
SLOTS = 16384
# Below the ephemeral range, so that no client takes the port of a server that restarts; and in a
# stretch of its own for each test process, since a port is chosen some time before it is bound.
_FIRST_PORT = 10_000 + os.getpid() % 110 * 200
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 200))


def eventually(check, seconds=60):
    """The first true result of `check`, which may fail with Redis errors until then."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(redis.RedisError):
            if result := check():
                return result
        time.sleep(0.02)
    raise TimeoutError(f"{check} did not come true")


def _free_port():
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", next(_PORTS)))
            return probe.getsockname()[1]


def certificate(folder):
    """A self-signed certificate for 127.0.0.1, with its key beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -addext keyUsage=digitalSignature,keyCertSign "
        "-keyout tls.key -out tls.crt"
    )
    openssl = program("openssl", "redis-server")
    subprocess.run([openssl, *request.split()], cwd=folder, check=True, capture_output=True)
    return folder / "tls.crt"


class Redis:
    """One server process. `options` are lines of its configuration file; `tls` is a `certificate`."""

    def __init__(self, folder, *options, password=None, tls=None, server="redis-server", sentinel=False):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.password, self.tls, self.port = folder, password, tls, _free_port()
        self.address = f"127.0.0.1:{self.port}"
        lines = ["bind 127.0.0.1", f"port {0 if tls else self.port}", "logfile log"]
        if not sentinel:
            lines += ['save ""', "repl-diskless-sync-delay 0"]
        if password:
            lines += [f'requirepass "{password}"'] + ([] if sentinel else [f'masterauth "{password}"'])
        if tls:
            lines += [f"tls-port {self.port}", "tls-replication yes", "tls-auth-clients no"]
            lines += [f'tls-cert-file "{tls}"', f'tls-ca-cert-file "{tls}"']
            lines += [f'tls-key-file "{tls.with_suffix(".key")}"']
        (folder / "server.conf").write_text("\n".join([*lines, *options, ""]))
        self._command = [program(server), "server.conf", *(["--sentinel"] if sentinel else [])]
        secure = {"ssl": True, "ssl_ca_certs": str(tls)} if tls else {}
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=password, protocol=2, retry=Retry(NoBackoff(), 1), **secure
        )
        self.url = _url("", [self], self)
        self.hasty_url = self.url.replace(PATIENT, "")
        """With the timeout that users get."""

    def start(self):
        self.process = subprocess.Popen(self._command, cwd=self.folder)
        eventually(lambda: not self.alive or self.client.ping())
        assert self.alive, (self.folder / "log").read_text()
        return self

    @property
    def alive(self):
        return self.process.poll() is None

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()

    def stop(self):
        """A clean shutdown."""
        self.process.terminate()
        self.process.wait()
        self.client.close()

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def in_step(self):
        return self.client.info("replication").get("master_link_status") == "up"

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


def _url(kind, seeds, data, path="", extra=""):
    login = f":{quote(data.password, safe='')}@" if data.password else ""
    trust = f"&ssl_ca_certs={quote(str(data.tls))}" if data.tls else ""
    hosts = ",".join(seed.address for seed in seeds)
    return f"redis{'s' if data.tls else ''}{kind}://{login}{hosts}{path}?{PATIENT}{trust}{extra}"


class _Group(ExitStack):
    def __init__(self, folder, **access):
        super().__init__()
        self._folder, self._access = folder, access

    def _add(self, name, *options, **more):
        return self.enter_context(Redis(self._folder / name, *options, **self._access, **more))

    def __enter__(self):
        try:
            self._form()
        except BaseException:
            self.close()
            raise
        self.hasty_url = self.url.replace(PATIENT, "")
        return self


class Sentinel(_Group):
    """`primary`, `replica` and one `sentinel`, which fails over only when told to."""

    def _form(self):
        self.primary = self._add("primary")
        self.replica = self._add("replica", f"replicaof 127.0.0.1 {self.primary.port}")
        eventually(self.replica.in_step)
        password = self.primary.password
        watch = [f"sentinel monitor main 127.0.0.1 {self.primary.port} 1"]
        watch += [f'sentinel auth-pass main "{password}"'] if password else []
        self.sentinel = self._add("sentinel", *watch, sentinel=True)
        login = f"&sentinel_password={quote(password, safe='')}" if password else ""
        self.url = _url("+sentinel", [self.sentinel], self.primary, "/main", login)

    def fail_over(self):
        ask = self.sentinel.client.execute_command
        eventually(lambda: ask("SENTINEL", "FAILOVER", "main"))
        eventually(lambda: int(ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")[1]) == self.replica.port)
        self.primary, self.replica = self.replica, self.primary


class Cluster(_Group):
    """Three `primaries` and, with `replicas`, one replica of each. It fails over only when told to."""

    def __init__(self, folder, *options, replicas=False, **access):
        super().__init__(folder, **access)
        self._options, self._size = options, 6 if replicas else 3

    def _form(self):
        buses = [_free_port() for _ in range(self._size)]
        options = ["cluster-enabled yes", "cluster-require-full-coverage no", "hz 50", *self._options]
        options += ["tls-cluster yes"] if self._access.get("tls") else []
        self.nodes = [self._add(f"node{bus}", *options, f"cluster-port {bus}") for bus in buses]
        self.primaries = self.nodes[:3]
        self.replicas = dict(zip(self.primaries, self.nodes[3:], strict=False))
        for index, node in enumerate(self.nodes):
            _cluster(node, "SET-CONFIG-EPOCH", index + 1)
            if index < 3:
                _cluster(node, "ADDSLOTSRANGE", index * SLOTS // 3, (index + 1) * SLOTS // 3 - 1)
            for other, bus in zip(self.nodes[:index], buses, strict=False):
                _cluster(node, "MEET", "127.0.0.1", other.port, bus)
        for primary, replica in self.replicas.items():
            eventually(lambda: _cluster(replica, "REPLICATE", _cluster(primary, "MYID")))  # noqa: B023
        eventually(lambda: all(replica.in_step() for replica in self.replicas.values()))
        eventually(self._agrees)
        self.url = _url("+cluster", self.primaries, self.nodes[0])

    def _knows_the_replicas(self):
        """A primary ignores a request for a failover from a node that it does not yet know as a replica."""
        return all(
            len(_cluster(node, "REPLICAS", _cluster(primary, "MYID"))) == 1
            for node in self.nodes
            for primary in self.replicas
            if node.alive and primary.alive
        )

    def _agrees(self):
        ports = {node.port for node in self.primaries}
        return all(
            b"cluster_state:ok" in _cluster(node, "INFO")
            and {owner[1] for _, _, owner, *_ in _cluster(node, "SLOTS")} == ports
            for node in self.nodes
            if node.alive
        )

    def holder(self, key):
        """The primary that a key belongs to."""
        witness = next(node for node in self.primaries if node.alive)
        slot = _cluster(witness, "KEYSLOT", key)
        port = next(owner[1] for low, high, owner, *_ in _cluster(witness, "SLOTS") if low <= slot <= high)
        return next(node for node in self.nodes if node.port == port)

    def fail_over(self, primary):
        """Kill a primary and promote its replica, with whatever that has received."""
        primary.kill()
        heir = self.replicas.pop(primary)
        _cluster(heir, "FAILOVER", "TAKEOVER")
        self.primaries[self.primaries.index(primary)] = heir
        eventually(self._agrees)

    def hand_over(self, primary):
        """A planned failover, after which the primary is the replica of its own replica."""
        eventually(self._knows_the_replicas)
        heir = self.replicas.pop(primary)

        def promoted():
            # Redis gives up a planned failover after five seconds, which a busy machine can exceed.
            with suppress(TimeoutError):
                _cluster(heir, "FAILOVER")
                eventually(is_primary, seconds=6)
            return is_primary()

        def is_primary():
            return heir.client.info("replication")["role"] == "master"

        eventually(lambda: is_primary() or promoted())
        self.primaries[self.primaries.index(primary)], self.replicas[heir] = heir, primary
        eventually(self._agrees)
        eventually(primary.in_step)


def _cluster(node, *arguments):
    return node.client.execute_command("CLUSTER", *arguments)


@pytest.fixture
def waits(monkeypatch):
    """One item for each time that a caller sat out the whole timeout."""
    seen, round_trip = [], Node.round_trip

    async def watched(self, commands):
        try:
            return await round_trip(self, commands)
        except Silent:
            if commands[0][0] not in ("CLUSTER", "SENTINEL"):
                seen.append(self.address)
            raise

    monkeypatch.setattr(Node, "round_trip", watched)
    return seen


@pytest.fixture
def namespace():
    """A namespace that no other test uses."""
    return f"test-{secrets.token_hex(6)}"


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def valkey_server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("valkey"), server="valkey-server") as server:
        yield server


@pytest.fixture(scope="session")
def redis_tls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    with Redis(folder, password="p@ss/word:1", tls=certificate(folder)) as server:
        yield server


@pytest.fixture(scope="session")
def redis_sentinel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentinel")
    with Sentinel(folder, password="watchword", tls=certificate(folder)) as group:
        yield group


@pytest.fixture(scope="session")
def redis_cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with Cluster(folder, password="watchword", tls=certificate(folder)) as group:
        yield group


class Relay(socketserver.ThreadingTCPServer):
    """A way to a server that behaves like a distant or a hosted one.

    Each command arrives `delay` seconds late. A script that calls one of `not_in_scripts` fails there, the
    commands in `unknown` do not exist, and INFO lacks the fields in `hidden`. `target` may be changed, as
    when a provider moves its address to another server.
    """

    daemon_threads = True

    def __init__(self, target, delay=0, not_in_scripts=(), unknown=(), hidden=()):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.delay = target, delay
        self._not_in_scripts, self._unknown, self._hidden = not_in_scripts, unknown, hidden
        self.url = target.hasty_url.replace(target.address, f"127.0.0.1:{self.server_address[1]}")
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def finish_request(self, client, _):
        target, commands = self.target, hiredis.Reader()
        with suppress(OSError), socket.create_connection(("127.0.0.1", target.port)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 20):
                if target is not self.target:
                    return
                if source is server:
                    for name in self._hidden:
                        data = data.replace(f"\n{name}:".encode(), f"\n{'x' * len(name)}:".encode())
                    client.sendall(data)
                    continue
                time.sleep(self.delay)
                if self._unknown or self._not_in_scripts:
                    commands.feed(data)
                    data = b"".join(
                        hiredis.pack_command(self._limited(*c)) for c in iter(commands.gets, False)
                    )
                server.sendall(data)

    def _limited(self, name, *arguments):
        if name.decode().upper() in self._unknown:
            return (name + b" (disabled)", *arguments)
        if name.upper() == b"EVAL":
            script = arguments[0].decode()
            for command in (*self._not_in_scripts, *self._unknown):
                refusal = f"error('{command} is not allowed from scripts', 0, 0"
                script = script.replace(f"redis.call('{command}'", refusal)
            return (name, script, *arguments[1:])
        if name.upper() == b"EVALSHA":
            # The server may know the script from a client that came another way.
            return (name, "0" * 40, *arguments[1:])
        return (name, *arguments)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
