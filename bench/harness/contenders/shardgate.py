"""shardgate runs with its defaults, plus only what the job names."""

from collections.abc import Iterator, Sequence

from .. import tools
from ..tools import Command
from .base import Contender, Instance, Job, Site

ACCESS_LOG = "access.log"


class Shardgate(Contender):
    can_reload = True
    can_upgrade = True

    def version(self) -> str:
        return tools.run([self.program, "--version"]).split()[-1]

    def configure(self, job: Job, site: Site) -> Command:
        path = site.directory / "shardgate.toml"
        path.write_text("\n".join([*_process(job, site), *_routes(job), *_clusters(job), ""]))
        return [self.program, "run", "--config", path]

    def reload(self, instance: Instance) -> None:
        self.ask("reload", instance)

    def upgrade(self, instance: Instance) -> None:
        self.ask("upgrade", instance)

    def ask(self, command: str, instance: Instance) -> str:
        return tools.run([self.program, command, "--admin", f"127.0.0.1:{instance.site.admin_port}"])


def _process(job: Job, site: Site) -> Iterator[str]:
    yield f"shards = {job.workers}"
    yield f'admin.address = "127.0.0.1:{site.admin_port}"'
    if job.access_log:
        yield f'access_log.path = "{ACCESS_LOG}"'
    if job.shared_limit:
        yield f'stores.fleet.url = "redis://127.0.0.1:{job.shared_limit[1]}"'
    yield f'[[listeners]]\naddress = "127.0.0.1:{site.port}"'
    if job.tcp:
        yield 'protocol = "tcp"\ncluster = "app"'
    if job.tls:
        yield 'tls.certificates = [{ cert = "cert.pem", key = "key.pem" }]'


def _routes(job: Job) -> Iterator[str]:
    if job.tcp:
        return
    # These match the requests of speed/routes.lua.
    for number in range(1, job.routes):
        yield f'[[routes]]\npath_prefix = "/service-{number}"\ncluster = "app"'
        if number % 2 == 0:
            yield f'host = "app-{number}.example"'
    for regex in job.path_regexes:
        yield f'[[routes]]\npath_regex = "{regex}"\ncluster = "app"'
    if job.overload:
        yield '[[routes]]\npath_prefix = "/critical"\ncluster = "app"\ncriticality = "critical"'
    for name in job.further_clusters:
        yield f'[[routes]]\npath_prefix = "/{name}"\ncluster = "{name}"'
    yield '[[routes]]\ncluster = "app"'
    if job.shared_limit:
        yield f'rate_limit = {{ requests = {job.shared_limit[0]}, per = "1s", store = "fleet" }}'
    if job.keyed_limit:
        yield f'rate_limit = {{ requests = {job.keyed_limit}, key = "header:X-Key" }}'
    if job.revision:
        yield f'request_headers.set.X-Revision = "{job.revision}"'


def _clusters(job: Job) -> Iterator[str]:
    for name, ports in job.further_clusters.items():
        yield _cluster(name, ports)
        if job.workers * job.clusters > job.connections:
            # There are too few descriptors for every shard to keep a connection to every cluster.
            yield 'idle_timeout = "100ms"'
    yield _cluster("app", job.backends)
    if job.backend_http2:
        yield 'protocol = "http2"'
    if job.health_check:
        yield 'health_check = { path = "/ready", interval = "200ms" }'
    if job.hedge:
        yield "hedge = true"
    if job.balance:
        yield f'balance = "{job.balance}"'
    if job.balance == "hash":
        yield 'hash_key = "header:X-Key"'
    if not job.outlier_ejection:
        yield "outlier = false"


def _cluster(name: str, ports: Sequence[int]) -> str:
    addresses = ", ".join(f'"127.0.0.1:{port}"' for port in ports)
    return f"[clusters.{name}]\nbackends = [{addresses}]"
