"""What a contender is asked to do, and how one is started."""

import http.client
import itertools
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .. import tools
from ..processes import Process, Workspace, descriptor_limit, free_port
from ..tools import Command

START_SECONDS = 15


@dataclass(frozen=True)
class Job:
    backends: Sequence[int] = ()
    """Ports on loopback."""
    workers: int = 1
    connections: int = 9000
    """Client connections to make room for."""
    tcp: bool = False
    tls: bool = False
    http2: bool = False
    backend_http2: bool = False
    large_bodies: bool = False
    grpc: bool = False
    websocket: bool = False
    all_busy: bool = False
    """Every client may need a connection to a backend at once."""
    clusters: int = 0
    """Further clusters, with one of the backends each. shardgate routes /service-N to them."""
    regex_routes: int = 0
    keyed_limit: int | None = None
    """Requests per second for each X-Key."""

    resilient: bool = False
    """Peers turn on their best balancing, retries and ejection. shardgate always has its own."""
    overload: bool = False
    """Requests to /critical matter most, and a peer with an adaptive limit turns it on."""
    health_check: bool = False
    """Check /ready every 200 ms. Resilient peers that can check always do."""
    hedge: bool = False
    balance: str | None = None
    """Peers take only "hash", which is by the X-Key field."""
    second_cluster: Sequence[int] = ()
    """Serves /second."""
    revision: int = 0
    """Sent to backends in a field, so that a reload has something to change."""

    # The rest is for shardgate alone.
    routes: int = 1
    outlier_ejection: bool = True
    access_log: bool = False
    shared_limit: tuple[int, int] | None = None
    """Requests per second, and the port of Redis."""
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def further_clusters(self) -> dict[str, Sequence[int]]:
        ports = itertools.cycle(self.backends)
        services = {f"service-{number}": [next(ports)] for number in range(1, self.clusters + 1)}
        return {"second": self.second_cluster, **services} if self.second_cluster else {**services}

    @property
    def path_regexes(self) -> list[str]:
        """These match the requests of speed/routes.lua."""
        return [f"^/service-{number}/(item|cart)s?(/[0-9]+)?$" for number in range(1, self.regex_routes + 1)]

    @property
    def descriptors(self) -> int:
        return min(2 * self.connections + 1000, descriptor_limit())


@dataclass(frozen=True)
class Site:
    """Where one instance lives. With TLS, its directory holds cert.pem and key.pem."""

    directory: Path
    port: int
    admin_port: int


class Contender(ABC):
    is_peer = False
    can_reload = False
    can_upgrade = False

    def __init__(self, name: str, program: str) -> None:
        self.name = name
        self.program = program

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def configure(self, job: Job, site: Site) -> Command:
        """Writes the configuration, and returns the command that serves it."""

    def supports(self, job: Job) -> bool:
        return True

    def reload(self, instance: "Instance") -> None:
        raise NotImplementedError

    def upgrade(self, instance: "Instance") -> None:
        raise NotImplementedError

    def start(self, job: Job, workspace: Workspace, core: int | str | None = None) -> "Instance":
        """Returns once a request has gone all the way through. `core` may be a list, such as "0,2"."""
        port = free_port()
        site = Site(workspace.directory / str(port), port, free_port())
        site.directory.mkdir()
        if job.tls:
            make_certificate(site.directory)
        pin = [] if core is None else ["taskset", "--cpu-list", str(core)]
        command = ["prlimit", f"--nofile={job.descriptors}", *pin, *self.configure(job, site)]
        instance = Instance(self, job, site, workspace.start(self.name, command, job.environment))
        instance.wait_until_serving()
        return instance


@dataclass(frozen=True)
class Instance:
    contender: Contender
    job: Job
    site: Site
    process: Process

    @property
    def url(self) -> str:
        return f"{'https' if self.job.tls else 'http'}://127.0.0.1:{self.site.port}/"

    def connect(self) -> http.client.HTTPConnection:
        if not self.job.tls:
            return http.client.HTTPConnection("127.0.0.1", self.site.port, timeout=5)
        trust = ssl.create_default_context(cafile=self.site.directory / "cert.pem")
        return http.client.HTTPSConnection("127.0.0.1", self.site.port, timeout=5, context=trust)

    def wait_until_serving(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while (problem := self._try_request()) is not None:
            if self.process.has_exited() or time.monotonic() > deadline:
                raise self.process.failure(f"did not start serving: {problem}")
            time.sleep(0.001)

    def _try_request(self) -> str | None:
        connection = self.connect()
        try:
            connection.request("GET", "/ready")
            response = connection.getresponse()
            response.read()
            return None if response.status == 200 else f"status {response.status}"
        except (OSError, http.client.HTTPException) as error:
            return str(error)
        finally:
            connection.close()


def make_certificate(directory: Path) -> None:
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 90 -subj /CN=localhost"
    names = "-addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    files: Command = ["-keyout", directory / "key.pem", "-out", directory / "cert.pem"]
    tools.run([tools.require("openssl"), *request.split(), *names.split(), *files])
