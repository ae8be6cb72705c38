"""nginx 1.31 or later, for `least_time` and HTTP/2 to backends."""

import os
import signal
from collections.abc import Iterator, Sequence

from .. import tools
from ..tools import Command
from .base import Contender, Instance, Job, Site


class Nginx(Contender):
    is_peer = True
    can_reload = True

    def version(self) -> str:
        return tools.run([self.program, "-v"]).split("/")[1].strip()

    def configure(self, job: Job, site: Site) -> Command:
        path = site.directory / "nginx.conf"
        lines = [*self._modules(job), *_process(job, site), *(_stream(job, site) if job.tcp else _http(job, site))]
        path.write_text("\n".join(lines))
        return [self.program, "-e", "stderr", "-p", site.directory, "-c", path]

    def reload(self, instance: Instance) -> None:
        os.kill(instance.process.pid, signal.SIGHUP)

    def _modules(self, job: Job) -> Iterator[str]:
        if not job.tcp:
            return
        words = tools.run([self.program, "-V"]).split()
        if "--with-stream=dynamic" in words:
            built = dict(word.split("=", 1) for word in words if "=" in word)
            modules = os.path.join(built["--prefix"], built.get("--modules-path", "modules"))
            yield f"load_module {modules}/ngx_stream_module.so;"


def _process(job: Job, site: Site) -> Iterator[str]:
    yield f"daemon off; pid {site.directory}/nginx.pid; error_log stderr crit;"
    if os.geteuid() == 0:
        # Workers would otherwise become a user who cannot enter the site's directory.
        yield "user root;"
    yield f"worker_processes {job.workers};"
    # Connections to backends take slots too. Only a bad day needs one for every client.
    slots = 2 * job.connections if job.resilient else job.connections
    if job.all_busy:
        slots = job.descriptors
    if job.regex_routes:
        yield "pcre_jit on;"
    yield f"events {{ worker_connections {slots}; }}"


def _stream(job: Job, site: Site) -> Iterator[str]:
    yield f"stream {{ server {{ listen 127.0.0.1:{site.port} backlog=4096;"
    yield f"proxy_pass 127.0.0.1:{job.backends[0]}; }} }}"


def _http(job: Job, site: Site) -> Iterator[str]:
    yield "http { access_log off; keepalive_requests 1000000000;"
    for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"):
        yield f"{kind}_temp_path {site.directory}/{kind};"
    yield f"proxy_http_version {'2' if job.backend_http2 else '1.1'};"
    if job.websocket:
        yield "proxy_set_header Connection $http_connection; proxy_set_header Upgrade $http_upgrade;"
    else:
        yield 'proxy_set_header Connection "";'
    if job.keyed_limit:
        yield f"limit_req_zone $http_x_key zone=keys:32m rate={job.keyed_limit}r/s;"
        yield f"limit_req zone=keys burst={job.keyed_limit} nodelay;"
    if job.revision:
        yield f"proxy_set_header X-Revision {job.revision};"
    if job.large_bodies:
        yield "proxy_buffering off; proxy_buffer_size 512k; proxy_buffers 4 512k;"
        yield "proxy_request_buffering off; client_body_buffer_size 512k; client_max_body_size 0;"
    if job.resilient:
        yield "proxy_next_upstream error timeout http_502 http_503 http_504; proxy_next_upstream_tries 3;"
        yield "proxy_connect_timeout 2s;"
    else:
        yield "proxy_next_upstream off; grpc_next_upstream off;"

    yield from _upstream("app", job.backends, job)
    for name, ports in job.further_clusters.items():
        yield from _upstream(name, ports, job)

    yield f"server {{ listen 127.0.0.1:{site.port} reuseport deferred backlog=4096 {'ssl' if job.tls else ''};"
    if job.tls:
        yield "ssl_certificate cert.pem; ssl_certificate_key key.pem;"
    if job.http2:
        yield "http2 on;"
    for name in job.further_clusters:
        yield f"location /{name} {{ proxy_pass http://{name}; }}"
    for regex in job.path_regexes:
        yield f"location ~ {regex} {{ proxy_pass http://app; }}"
    yield f"location / {{ {'grpc_pass grpc' if job.grpc else 'proxy_pass http'}://app; }} }} }}"


def _upstream(name: str, ports: Sequence[int], job: Job) -> Iterator[str]:
    yield f"upstream {name} {{"
    if job.resilient:
        yield f"zone {name} 1m;"
    if job.balance == "hash":
        yield "hash $http_x_key consistent;"
    elif job.resilient:
        yield "least_time header inflight;"
    # The default, one failure in 10 s, turns a few errors into an outage.
    ejection = "max_fails=100 fail_timeout=1s" if job.resilient else "max_fails=0"
    for port in ports:
        yield f"server 127.0.0.1:{port} {ejection};"
    kept = job.connections if job.all_busy else min(job.connections, 512)
    yield f"keepalive {kept}; keepalive_requests 1000000000; }}"
