//! The files of `deploy/`, checked by the programs that read them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::*;
use crate::tls::{SITE_CERTIFICATE, Site};

#[test]
fn the_api_server_accepts_the_manifests_as_restricted_pods_and_their_configuration_loads() {
    in_own_network(|| {
        let Some(api) = Kubernetes::start() else { return };
        let labels = json!({ "pod-security.kubernetes.io/warn": "restricted" });
        let metadata = json!({ "name": "default", "labels": labels });
        api.apply(
            &json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }).to_string(),
        );
        let careless = fs::read_to_string(shipped("deploy/kubernetes/redis.yaml")).unwrap();
        let careless = careless.replace("runAsNonRoot: true", "");
        wait_until("the server warns of careless pods", || !api.apply(&careless).is_empty());

        for name in ["rbac.yaml", "redis.yaml", "shardgate.yaml", "optional/autoscale-rbac.yaml"] {
            assert_eq!(api.apply_shipped(name), [""; 0], "{name}");
        }
        let map = api.get("/api/v1/namespaces/default/configmaps/shardgate");
        let dir = Dir::new();
        let file = dir.write("shardgate.toml", map["data"]["shardgate.toml"].as_str().unwrap());
        let checked = run(shardgate().args(["check", "--config"]).arg(file));
        assert!(checked.code == Some(0) && !checked.stderr.contains("warning"), "{checked:?}");
    });
}

#[test]
fn systemd_finds_no_fault_in_the_unit() {
    let Some(analyze) = program("systemd-analyze") else { return };
    let unit = fs::read_to_string(shipped("deploy/shardgate.service")).unwrap();
    let dir = Dir::new();
    let unit = dir.write("shardgate.service", unit.replace("/usr/local/bin/shardgate", BINARY));
    let output = run(analyze.command().arg("verify").arg(unit));
    assert!(output.code == Some(0) && !output.stderr.contains("shardgate.service"), "{output:?}");
}

#[test]
fn the_seccomp_profile_allows_what_a_balancer_does() {
    let Some(python) = program("python3") else { return };
    let (site, backend) = (Site::new(), Backend::named("hello"));
    site.dir.write(
        "app.json",
        json!([{ "targets": [format!("localhost:{}", backend.address().port())] }]).to_string(),
    );
    let config = format!(
        "shards = 2\nwatch = true\naccess_log.path = 'access.log'\nshutdown.delay = '0s'
         clusters.app = {{ discovery.file = 'app.json', health_check.path = '/' }}
         [[listeners]]\naddress = '127.0.0.1:0'\n{SITE_CERTIFICATE}"
    );
    let mut confined = python.command();
    confined.args(["tests/e2e/deploy/seccomp.py", "deploy/seccomp.json"].map(shipped)).arg(BINARY);
    let proxy =
        Proxy::launch(&site.dir, confined.args(Proxy::command(&site.dir, &config).get_args()))
            .ready();
    let status = fs::read_to_string(format!("/proc/{}/status", proxy.pid())).unwrap();
    assert!(status.contains("Seccomp:\t2"));

    assert_eq!(site.connect(&proxy).get("/").text(), "hello");
    proxy.reload(&config).success();
    proxy.cli(&["upgrade"]).success();
    assert_eq!(site.connect(&proxy).get("/").text(), "hello");
    proxy.finish().success();
    wait_until("both are logged", || site.dir.read("access.log").lines().count() == 2);
}

fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

const BINARY: &str = env!("CARGO_BIN_EXE_shardgate");
