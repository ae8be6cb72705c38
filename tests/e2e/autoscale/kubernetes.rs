use serde_json::json;

use super::*;

const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/default/deployments/web";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

fn workload(kind: &str, replicas: u32) -> String {
    let labels = json!({ "app": "web" });
    let pod = json!({ "metadata": { "labels": labels }, "spec": pod_spec() });
    let spec =
        json!({ "replicas": replicas, "selector": { "matchLabels": labels }, "template": pod });
    json!({ "apiVersion": "apps/v1", "kind": kind, "metadata": { "name": "web" }, "spec": spec })
        .to_string()
}

fn pod_spec() -> Value {
    json!({ "serviceAccountName": "shardgate", "containers": [{ "name": "web", "image": "web" }] })
}

fn patch(cluster: &Kubernetes, path: &str, change: Value) {
    cluster.request("PATCH", path, "application/merge-patch+json", &change.to_string()).expect(200);
}

#[track_caller]
fn wait_for_replicas(cluster: &Kubernetes, path: &str, count: u32) {
    wait_until(&format!("{count} replicas are ordered"), || {
        cluster.get(path)["spec"]["replicas"] == count
    });
}

fn balancer(cluster: &Kubernetes, config: &str) -> Proxy {
    let dir = Dir::new();
    Proxy::launch(
        &dir,
        Proxy::command(&dir, config).env("KUBECONFIG", cluster.kubeconfig("shardgate")),
    )
    .ready()
}

/// One test, since the API server takes seconds to start.
#[test]
fn scales_through_the_real_api_server() {
    let Some(cluster) = Kubernetes::start() else { return };
    cluster.apply_shipped("rbac.yaml");
    two_balancers_act_as_one_on_their_whole_load(&cluster);
    a_stateful_set_follows_the_cpu_of_its_ready_pods(&cluster);
}

fn two_balancers_act_as_one_on_their_whole_load(cluster: &Kubernetes) {
    let backend = silent_backend();
    let keys = "min = 0\nmax = 20\nkubernetes.deployment = 'web'\ntarget = { metric = 'concurrency', value = 1.1 }";
    let config = format!("[clusters.app]\nbackends = '{backend}'\n{}", scaled(keys));
    let start = || balancer(cluster, &config);
    cluster.apply(&workload("Deployment", 0));

    let first = start();
    assert!(first.wait_for_log("the kubernetes driver failed").contains("forbidden"));
    cluster.apply_shipped("optional/autoscale-rbac.yaml");
    wait_until_shown(&first, "leader", true);
    let second = start();
    wait_until_shown(&second, "leader", false);
    wait_until_shown(&first, "balancers", 2);

    let held = [hold_requests(&first, 2), hold_requests(&second, 5)];
    wait_for_replicas(cluster, DEPLOYMENT, 7);
    wait_for_decision(&first, "stays at 7 (0 warm, 7 pending): concurrency 7 / 1.1 = 7");
    assert!(!second.log().contains('→'));

    // The leader dies, and another has to wait for its Lease to run out.
    first.signal(Signal::KILL);
    wait_until_shown(&second, "leader", true);
    let more = hold_requests(&second, 4);
    wait_for_replicas(cluster, DEPLOYMENT, 9);
    wait_until("the dead replica is forgotten", || {
        cluster.get(LEASES)["items"].as_array().unwrap().len() == 2
    });

    second.signal(Signal::INT);
    held.into_iter().flatten().chain(more).for_each(Connection::reset);
    second.finish().success();
    let leases = cluster.get(LEASES)["items"].take();
    assert_eq!((&leases[0]["spec"]["holderIdentity"], &leases[1]), (&Value::Null, &Value::Null));
}

/// A custom resource stands in for metrics-server, which needs nodes.
fn a_stateful_set_follows_the_cpu_of_its_ready_pods(cluster: &Kubernetes) {
    let create = |path: &str, object: Value| {
        cluster.request("POST", path, "application/json", &object.to_string()).status()
    };
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let definition = json!({
        "metadata": { "name": "pods.metrics.k8s.io", "annotations": { "api-approved.kubernetes.io": "unapproved" } },
        "spec": {
            "group": "metrics.k8s.io", "scope": "Namespaced", "names": { "plural": "pods", "kind": "PodMetrics" },
            "versions": [{ "name": "v1beta1", "served": true, "storage": true, "schema": schema }],
        },
    });
    assert_eq!(create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition), 201);
    for (name, ready, cpu) in
        [("a", "True", "900m"), ("b", "True", "700000000n"), ("c", "False", "4")]
    {
        let metadata = json!({ "name": name, "labels": { "app": "web" } });
        assert_eq!(
            create(
                "/api/v1/namespaces/default/pods",
                json!({ "metadata": metadata, "spec": pod_spec() })
            ),
            201
        );
        let status = json!({ "status": { "conditions": [{ "type": "Ready", "status": ready }] } });
        patch(cluster, &format!("/api/v1/namespaces/default/pods/{name}/status"), status);
        let usage = json!({
            "apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics", "metadata": metadata,
            "containers": [{ "usage": { "cpu": cpu } }],
        });
        wait_until("the resource is served", || {
            create("/apis/metrics.k8s.io/v1beta1/namespaces/default/pods", usage.clone()) == 201
        });
    }

    let path = "/apis/apps/v1/namespaces/default/statefulsets/web";
    cluster.apply(&workload("StatefulSet", 3));
    let config = |value: u32| {
        let keys = format!(
            "max = 20\nkubernetes.stateful_set = 'web'\ntarget = {{ metric = 'cpu', value = {value} }}"
        );
        format!("routes = []\n{}", scaled(&keys))
    };
    let proxy = balancer(cluster, &config(40));
    wait_for_replicas(cluster, path, 4);

    proxy.reload(&config(80)).success();
    wait_for_decision(&proxy, "cpu 160 / 80 = 2; no scaling in while instances are pending");
    patch(
        cluster,
        &format!("{path}/status"),
        json!({ "status": { "replicas": 4, "readyReplicas": 4 } }),
    );
    wait_for_replicas(cluster, path, 2);
}
