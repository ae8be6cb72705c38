"""The proxy and all that it depends on, and the ways in which each is made to fail.

The `steady` clusters' backend is never harmed, so no fault excuses a failure there.
"""

import asyncio
import collections
import os
import random
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from harness import tools
from harness.processes import Process, Workspace, free_port

from ..proxy import Proxy

# In the order of a backend's ports.
PROTOCOLS = {"http1": "", "tls": 'tls.ca = "cert.pem"', "http2": 'protocol = "http2"', "tcp": ""}
STALL_SECONDS = 4
VICTIMS = 3


class Stage:
    def __init__(self, workspace: Workspace, program: Path, rng: random.Random) -> None:
        self.ports = {name: free_port() for name in ("plain", "tls", "steady-tcp", "stormy-tcp", "redis", "dns")}
        self.done: collections.Counter[str] = collections.Counter()
        self._workspace, self._rng = workspace, rng
        self._backend_ports = [[free_port() for _ in PROTOCOLS] for _ in range(1 + VICTIMS)]
        self._redis, self._dns = Server(self._start_redis), Server(self._start_dns)
        self.proxy = Proxy(workspace, program, self._configuration(rng))
        self._steady, *self._victims = (Server(self._backend_starter(ports)) for ports in self._backend_ports)
        self._changing = asyncio.Lock()

    async def cause_faults(self, seconds: float, upgrade_seconds: float) -> None:
        """About one a second, dealt like cards so that a short run has them all. All are mended at the end."""
        start, deck = 0.0, list[str]()
        async with asyncio.TaskGroup() as tasks:
            while start < seconds:
                deck = deck or self._rng.sample(FAULTS, len(FAULTS))
                if (fault := deck.pop()) != "upgrade" or start < upgrade_seconds:
                    tasks.create_task(self._cause(fault, start, random.Random(self._rng.random())))
                    start += self._rng.uniform(0.5, 1.5)

    async def _cause(self, fault: str, start: float, rng: random.Random) -> None:
        await asyncio.sleep(start)
        action, _, target = fault.partition(" ")
        if target:
            server = {"Redis": self._redis, "DNS": self._dns}.get(target) or rng.choice(self._victims)
            await server.suffer(action, rng.uniform(0.2, STALL_SECONDS + 1))
        else:
            async with self._changing:
                self.proxy.configure(self._configuration(rng))
                await asyncio.to_thread(self._change, action)
        self.done[fault] += 1

    def _change(self, command: str) -> None:
        if panics := self.proxy.panics():
            raise tools.BenchError(panics[0])
        self.proxy.ask(command)

    def _configuration(self, rng: random.Random) -> str:
        ports, stall = self.ports, f'"{STALL_SECONDS}s"'
        patience = f"head_timeout = {stall}\nbody_timeout = {stall}"
        tables = [
            f'shards = 2\naccess_log.path = "/dev/null"\ndns.servers = ["127.0.0.1:{ports["dns"]}"]',
            f'stores.fleet.url = "redis://127.0.0.1:{ports["redis"]}"',
            f'[[listeners]]\naddress = "127.0.0.1:{ports["plain"]}"\n{patience}',
            f'[[listeners]]\naddress = "127.0.0.1:{ports["tls"]}"\n{patience}',
            'tls.certificates = [{ cert = "cert.pem", key = "key.pem" }]',
        ]
        victims = rng.sample(self._backend_ports[1:], rng.choice([VICTIMS - 1, VICTIMS, VICTIMS]))
        for weather, backends in ("steady", self._backend_ports[:1]), ("stormy", victims):
            for index, (protocol, keys) in enumerate(PROTOCOLS.items()):
                name = f"{weather}-{protocol}"
                if protocol == "tcp":
                    tables.append(f'[[listeners]]\naddress = "127.0.0.1:{ports[name]}"\nprotocol = "tcp"')
                else:
                    tables.append(f'[[routes]]\npath_prefix = "/{name}"')
                    tables.append('rate_limit = { requests = 100000, key = "client_ip", store = "fleet" }')
                tables.append(f'cluster = "{name}"\n[clusters.{name}]\nidle_timeout = "1s"\n{keys}')
                tables.append(f"backends = {[f'backend.test:{backend[index]}' for backend in backends]}")
                if protocol == "tls":
                    tables.append('tls.server_name = "localhost"')
                if weather == "stormy":
                    tables.append(f'timeout = "3s"\nbody_timeout = {stall}\ntunnel_timeout = {stall}')
                    tables.append(f'deregistration_delay = "1s"\n{rng.choice(POLICIES)}')
                    probe = "" if protocol == "tcp" else 'path = "/ready", '
                    if rng.random() < 0.5:
                        tables.append(f'health_check = {{ {probe}interval = "500ms", healthy_threshold = 1 }}')
        return "\n".join(tables)

    def _backend_starter(self, ports: list[int]) -> Callable[[], Process]:
        def start() -> Process:
            command: tools.Command = [sys.executable, "-m", "faults.soak.backend", *ports]
            process = self._workspace.start("backend", command, talks=True)
            process.read_line()
            return process

        return start

    def _start_redis(self) -> Process:
        options: tools.Command = ["--bind", "127.0.0.1", "--port", self.ports["redis"], "--save", ""]
        return self._workspace.start("redis", [tools.require("redis-server"), *options])

    def _start_dns(self) -> Process:
        options = (
            "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/test/ --bind-interfaces "
            f"--listen-address=127.0.0.1 --port={self.ports['dns']} --host-record=backend.test,127.0.0.1"
        )
        return self._workspace.start("dnsmasq", [tools.require("dnsmasq"), *options.split()])


class Server:
    """A process that suffers one fault at a time, and recovers."""

    def __init__(self, start: Callable[[], Process]) -> None:
        self._start, self._process = start, start()
        self._suffering = asyncio.Lock()

    async def suffer(self, action: str, seconds: float) -> None:
        async with self._suffering:
            if self._process.has_exited():
                raise self._process.failure("ended by itself")
            os.kill(self._process.pid, SIGNALS[action])
            if action in ("kill", "freeze"):
                await asyncio.sleep(seconds)
            if action == "freeze":
                os.kill(self._process.pid, signal.SIGCONT)
            elif action == "kill":
                self._process.reap()
                self._process = await asyncio.to_thread(self._start)


SIGNALS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP, "reset": signal.SIGUSR1, "GOAWAY": signal.SIGUSR2}
FAULTS = [
    *(f"{action} backend" for action in SIGNALS),
    *(f"{action} {server}" for server in ("Redis", "DNS") for action in ("kill", "freeze")),
    "reload",
    "upgrade",
]
POLICIES = ["", "hedge = true", 'hedge.delay = "10ms"', 'balance = "hash"\nhash_key = "client_ip"']
