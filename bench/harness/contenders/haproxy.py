"""HAProxy 2.6 or later."""

import os
import signal
from collections.abc import Iterator, Sequence

from .. import tools
from ..tools import Command
from .base import Contender, Instance, Job, Site


class Haproxy(Contender):
    is_peer = True
    can_reload = True
    can_upgrade = True

    def version(self) -> str:
        return tools.run([self.program, "-v"]).split()[2]

    def configure(self, job: Job, site: Site) -> Command:
        lines = [*_process(job), *_frontend(job, site), *_backend("app", job.backends, job)]
        for name, ports in job.further_clusters.items():
            lines += _backend(name, ports, job)
        if job.regex_routes:
            (site.directory / "routes.map").write_text("".join(f"{regex} app\n" for regex in job.path_regexes))
        if job.tls:
            pair = (site.directory / "cert.pem").read_text() + (site.directory / "key.pem").read_text()
            (site.directory / "pair.pem").write_text(pair)
        path = site.directory / "haproxy.cfg"
        path.write_text("\n".join([*lines, ""]))
        # A master process is what makes reloads seamless.
        return [self.program, *(["-W"] if job.resilient else []), "-db", "-f", path]

    def reload(self, instance: Instance) -> None:
        os.kill(instance.process.pid, signal.SIGUSR2)

    def upgrade(self, instance: Instance) -> None:
        """A reload runs the binary anew."""
        self.reload(instance)


def _process(job: Job) -> Iterator[str]:
    yield f"global\nnbthread {job.workers}\nmaxconn {job.connections}"
    if job.large_bodies:
        yield "tune.pipesize 524288\nmaxpipes 256"
    if job.all_busy:
        yield "tune.pool-low-fd-ratio 100\ntune.pool-high-fd-ratio 100"
    yield f"defaults\nmode {'tcp' if job.tcp else 'http'}"
    yield "timeout connect 2s\ntimeout client 75s\ntimeout server 60s"
    if not job.tcp:
        yield "http-reuse always"
    if job.large_bodies:
        yield "option splice-request\noption splice-response"
    if job.resilient:
        yield "option idle-close-on-response\noption abortonclose"


def _frontend(job: Job, site: Site) -> Iterator[str]:
    tls = f"ssl crt {site.directory}/pair.pem alpn h2,http/1.1" if job.tls else ""
    yield f"frontend public\nbind 127.0.0.1:{site.port} defer-accept {tls}\ndefault_backend app"
    if job.revision:
        yield f"http-request set-header X-Revision {job.revision}"
    if job.keyed_limit:
        yield "stick-table type string size 256k expire 10s store http_req_rate(1s)"
        yield "http-request track-sc0 req.hdr(X-Key)"
        yield f"http-request deny deny_status 429 if {{ sc_http_req_rate(0) gt {job.keyed_limit} }}"
    for name in job.further_clusters:
        yield f"use_backend {name} if {{ path_beg /{name} }}"
    if job.regex_routes:
        yield f"use_backend %[path,map_reg({site.directory}/routes.map)]"


def _backend(name: str, ports: Sequence[int], job: Job) -> Iterator[str]:
    yield f"backend {name}"
    if job.balance == "hash":
        yield "balance hdr(X-Key)\nhash-type consistent"
    elif job.resilient:
        yield "balance leastconn"
    if job.resilient or job.health_check:
        yield "option httpchk GET /ready\ntimeout check 5s\ndefault-server check inter 200ms fall 2 rise 3"
    if job.resilient:
        yield "retries 2\noption redispatch 1\nretry-on conn-failure empty-response 502 503 504"
        yield "http-request disable-l7-retry if METH_POST"
        # The highest weight puts the most points on the hash ring.
        yield "default-server weight 256"
        yield "default-server observe layer7 error-limit 5 on-error mark-down"
    else:
        yield "retries 0"
    for port in ports:
        # The id places a server on the ring, whatever the order of the list.
        yield f"server s{port} 127.0.0.1:{port} id {port} {'proto h2' if job.backend_http2 else ''}"
