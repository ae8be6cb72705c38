"""Envoy, with a static configuration."""

import json
from collections.abc import Sequence

from .. import tools
from ..tools import Command
from .base import Contender, Job, Site

Node = dict[str, object]


class Envoy(Contender):
    is_peer = True

    def version(self) -> str:
        return tools.run([self.program, "--version"]).rpartition("version:")[2].split("/")[1]

    def configure(self, job: Job, site: Site) -> Command:
        named = {"app": job.backends, **job.further_clusters}
        clusters = [_cluster(name, ports, job) for name, ports in named.items()]
        bootstrap = {
            "stats_config": {"stats_matcher": {"reject_all": True}},
            "static_resources": {"listeners": [_listener(job, site)], "clusters": clusters},
        }
        path = site.directory / "envoy.json"
        path.write_text(json.dumps(bootstrap, indent=1))
        return [self.program, "-c", path, "--concurrency", job.workers, "--disable-hot-restart", "-l", "error"]


def _listener(job: Job, site: Site) -> Node:
    tcp = _extension("filters.network.tcp_proxy.v3.TcpProxy", stat_prefix="tcp", cluster="app")
    chain: Node = {"filters": [tcp if job.tcp else _http(job)]}
    if job.tls:
        files = {
            "certificate_chain": {"filename": str(site.directory / "cert.pem")},
            "private_key": {"filename": str(site.directory / "key.pem")},
        }
        context = {"tls_certificates": [files], "alpn_protocols": ["h2", "http/1.1"]}
        kind = "transport_sockets.tls.v3.DownstreamTlsContext"
        chain["transport_socket"] = _extension(kind, common_tls_context=context)
    return {"address": _address(site.port), "filter_chains": [chain]}


def _http(job: Job) -> Node:
    filters = [_extension("filters.http.router.v3.Router", dynamic_stats=False, suppress_envoy_headers=True)]
    if job.overload:
        gradient = {
            "concurrency_limit_params": {"concurrency_update_interval": "0.1s"},
            "min_rtt_calc_params": {"interval": "60s"},
        }
        kind = "filters.http.adaptive_concurrency.v3.AdaptiveConcurrency"
        filters.insert(0, _extension(kind, gradient_controller_config=gradient))
    if job.keyed_limit:
        filters.insert(0, _keyed_limit(job.keyed_limit))
    return _extension(
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="http",
        generate_request_id=False,
        route_config={"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": _routes(job)}]},
        http_filters=filters,
        upgrade_configs=[{"upgrade_type": "websocket"}] if job.websocket else [],
    )


def _keyed_limit(rate: int) -> Node:
    bucket = {"max_tokens": rate, "tokens_per_fill": rate, "fill_interval": "1s"}
    always = {"default_value": {"numerator": 100}}
    return _extension(
        "filters.http.local_ratelimit.v3.LocalRateLimit",
        stat_prefix="limit",
        filter_enabled=always,
        filter_enforced=always,
        token_bucket=bucket,
        always_consume_default_token_bucket=False,
        rate_limits=[{"actions": [{"request_headers": {"header_name": "x-key", "descriptor_key": "key"}}]}],
        descriptors=[{"entries": [{"key": "key"}], "token_bucket": bucket}],
        max_dynamic_descriptors=262_144,
    )


def _routes(job: Job) -> list[Node]:
    routes: list[Node] = []
    for name in job.further_clusters:
        routes.append({"match": {"prefix": f"/{name}"}, "route": {"cluster": name}})
    for regex in job.path_regexes:
        routes.append({"match": {"safe_regex": {"regex": regex}}, "route": {"cluster": "app"}})
    to_app: Node = {"cluster": "app"}
    if job.balance == "hash":
        to_app["hash_policy"] = [{"header": {"header_name": "x-key"}}]
    if not job.resilient and not job.hedge:
        return [*routes, {"match": {"prefix": "/"}, "route": to_app}]
    retry: Node = {
        "num_retries": 2,
        "retry_host_predicate": [_extension("retry.host.previous_hosts.v3.PreviousHostsPredicate")],
        "host_selection_retry_max_attempts": 3,
    }
    unsent = retry | {"retry_on": "connect-failure,reset-before-request"}
    idempotent = retry | {"retry_on": "connect-failure,reset,gateway-error"}
    to_app["timeout"] = "60s"
    gets = to_app | {"retry_policy": idempotent}
    if job.hedge:
        # Tuned by hand to backends that answer in 10 ms.
        gets["retry_policy"] = idempotent | {"per_try_timeout": "0.015s", "retry_back_off": {"base_interval": "0.001s"}}
        gets["hedge_policy"] = {"hedge_on_per_try_timeout": True}
    is_get = {"name": ":method", "string_match": {"exact": "GET"}}
    return [
        *routes,
        {"match": {"prefix": "/", "headers": [is_get]}, "route": gets},
        {"match": {"prefix": "/"}, "route": to_app | {"retry_policy": unsent}},
    ]


def _cluster(name: str, ports: Sequence[int], job: Job) -> Node:
    endpoints = [{"endpoint": {"address": _address(port)}} for port in ports]
    cluster: Node = {
        "name": name,
        "connect_timeout": "2s",
        "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": endpoints}]},
    }
    if job.backend_http2:
        kind = "upstreams.http.v3.HttpProtocolOptions"
        options = _extension(kind, explicit_http_config={"http2_protocol_options": {}})
        cluster["typed_extension_protocol_options"] = {options["name"]: options["typed_config"]}
    if job.all_busy or job.hedge:
        limits = dict.fromkeys(
            ("max_connections", "max_pending_requests", "max_requests", "max_retries"), job.descriptors
        )
        cluster["circuit_breakers"] = {"thresholds": [limits]}
    if job.balance == "hash":
        cluster["lb_policy"] = "MAGLEV"
    elif job.resilient:
        cluster["lb_policy"] = "LEAST_REQUEST"
    if job.resilient or job.health_check:
        check = {
            "http_health_check": {"path": "/ready"},
            "timeout": "5s",
            "interval": "0.2s",
            "no_traffic_interval": "0.2s",
            "unhealthy_threshold": 2,
            "healthy_threshold": 2,
        }
        cluster["health_checks"] = [check]
    if job.resilient:
        cluster |= {
            "circuit_breakers": {"thresholds": [{"retry_budget": {}}]},
            "outlier_detection": {
                "interval": "1s",
                "base_ejection_time": "10s",
                "max_ejection_percent": 50,
                "success_rate_minimum_hosts": 3,
                "success_rate_request_volume": 20,
                "success_rate_stdev_factor": 1500,
                "successful_active_health_check_uneject_host": False,
            },
        }
    return cluster


def _extension(kind: str, **settings: object) -> Node:
    name = f"envoy.extensions.{kind}"
    return {"name": name, "typed_config": {"@type": f"type.googleapis.com/{name}", **settings}}


def _address(port: int) -> Node:
    return {"socket_address": {"address": "127.0.0.1", "port_value": port}}
