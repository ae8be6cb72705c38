use serde_json::json;

use super::*;
use crate::http1::{A_MOMENT, CHUNKED_OK};

/// One long story, because an API server takes seconds to start.
#[test]
fn endpoint_slices_are_followed_from_a_pod_under_the_shipped_role() {
    in_own_network(|| {
        let (Some(mut api), Some(mount)) = (Kubernetes::start(), program("mount")) else { return };
        let _pods = [2, 3, 4].map(|last: u8| {
            Listener::on(([192, 0, 2, last], 8080).into())
                .serve(move |_| Reply::ok(last.to_string()))
        });
        let (ready, not_ready) = (json!({}), json!({ "ready": false, "serving": false }));
        let terminating = json!({ "ready": false, "serving": true, "terminating": true });
        api.apply(&slice("app-a", &[(2, &ready), (3, &not_ready)]));
        api.apply(&slice("other-a", &[(4, &ready)]));

        // With no role, it says so and does not become ready.
        api.apply("{ apiVersion: v1, kind: ServiceAccount, metadata: { name: shardgate } }");
        let proxy = start_as_pod(&api, &mount);
        wait_for_error(&proxy, "grant list and watch on endpointslices");
        proxy.admin_get("/ready").expect(503);
        api.apply_shipped("rbac.yaml");
        let proxy = proxy.ready();
        wait_for_answers(&proxy, &["2"]);
        assert_eq!(proxy.backends("app")[0]["name"], "pod-2");

        // Slices are merged, and an endpoint in two of them counts once.
        api.apply(&slice("app-b", &[(2, &ready), (4, &ready)]));
        wait_for_answers(&proxy, &["2", "4"]);
        assert_eq!(proxy.backends("app").len(), 3);

        // A terminating endpoint is used only while none is ready.
        api.apply(&slice("app-a", &[(2, &terminating), (3, &ready)]));
        api.delete("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/app-b");
        wait_for_answers(&proxy, &["3"]);
        api.apply(&slice("app-a", &[(2, &terminating), (3, &not_ready)]));
        wait_for_answers(&proxy, &["2"]);

        api.stop();
        wait_for_error(&proxy, "cannot reach the Kubernetes API");
        wait_for_answers(&proxy, &["2"]);
        api.restart();
        api.apply(&slice("app-a", &[(4, &ready)]));
        wait_for_answers(&proxy, &["4"]);
        wait_for_recovery(&proxy);

        api.delete("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/app-a");
        wait_for_error(&proxy, "service default/app has no EndpointSlice");
        wait_until("the backend is removed", || proxy.get("/").status() == 503);
    });
}

/// A real server cannot be made to expire a version or end a watch on demand.
#[test]
fn an_ended_watch_resumes_and_an_expired_one_lists_again() {
    let (dir, api, [a, b]) = (Dir::new(), Listener::start(), ["a", "b"].map(Backend::named));
    let kubeconfig = format!(
        "{{ current-context: c, contexts: [{{ name: c, context: {{ cluster: c, namespace: shop }} }}],
            clusters: [{{ name: c, cluster: {{ server: 'http://{api}' }} }}] }}"
    );
    let mut command =
        Proxy::command(&dir, &format!("{CLUSTER}\ndiscovery.kubernetes.service = 'app'"));
    let proxy = Proxy::launch(
        &dir,
        command.env("KUBECONFIG", dir.write("kubeconfig", kubeconfig)).env("NO_PROXY", "*"),
    );
    let answer = |asked: &str, body: Value| {
        let mut connection = api.accept();
        let target = connection.read_message().target().to_owned();
        assert!(target.contains("/namespaces/shop/") && target.contains(asked), "{target}");
        connection.send(CHUNKED_OK.replace("OK", "OK\r\nConnection: close"));
        connection.send([chunk(format!("{body}\n")), chunk("")].concat());
    };
    let object = |version: &str, more: Value| {
        let mut object = more;
        object["metadata"] = json!({ "name": "app", "resourceVersion": version });
        (object["apiVersion"], object["kind"]) =
            ("discovery.k8s.io/v1".into(), "EndpointSlice".into());
        object
    };
    let list = |version, backend: &Backend| {
        let endpoints = json!([{ "addresses": ["127.0.0.1"] }]);
        let ports = json!([{ "port": backend.address().port() }]);
        let slice = object(
            version,
            json!({ "addressType": "IPv4", "endpoints": endpoints, "ports": ports }),
        );
        json!({ "metadata": { "resourceVersion": version }, "items": [slice] })
    };

    answer("service-name%3Dapp", list("10", &a));
    let proxy = proxy.ready();
    answer("resourceVersion=10", json!({ "type": "BOOKMARK", "object": object("15", json!({})) }));
    let expired =
        json!({ "status": "Failure", "reason": "Expired", "message": "too old", "code": 410 });
    answer("resourceVersion=15", json!({ "type": "ERROR", "object": expired }));
    std::thread::sleep(A_MOMENT);
    wait_for_answers(&proxy, &["a"]);
    answer("service-name%3Dapp", list("90", &b));
    wait_for_answers(&proxy, &["b"]);
    assert_eq!(source(&proxy)["errors"], 0);
}

/// With the files and variables that the kubelet gives a container, in this test's own mounts.
fn start_as_pod(api: &Kubernetes, mount: &Program) -> Proxy {
    let dir = Dir::new();
    for (name, text) in [
        ("token", api.token("shardgate")),
        ("ca.crt", api.ca_pem()),
        ("namespace", "default".into()),
    ] {
        dir.write(&format!("run/secrets/kubernetes.io/serviceaccount/{name}"), text);
    }
    run(mount.command().args(["--no-mtab", "--bind"]).arg(dir.join("run")).arg("/var/run"))
        .success();
    let mut command = Proxy::command(
        &dir,
        &format!("{CLUSTER}\ndiscovery.kubernetes = {{ service = 'app', port = 'http' }}"),
    );
    command.env_remove("KUBECONFIG").env("HOME", dir.path());
    command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    Proxy::launch(&dir, command.env("KUBERNETES_SERVICE_PORT", api.address().port().to_string()))
}

/// A slice of the Service that its name begins with, of pods on 192.0.2.x with their conditions.
fn slice(name: &str, pods: &[(u8, &Value)]) -> String {
    let endpoint = |&(last, conditions): &(u8, &Value)| {
        let pod = json!({ "kind": "Pod", "name": format!("pod-{last}") });
        json!({ "addresses": [format!("192.0.2.{last}")], "conditions": conditions, "targetRef": pod })
    };
    let labels = json!({ "kubernetes.io/service-name": name.split('-').next() });
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": { "name": name, "labels": labels },
        "addressType": "IPv4",
        "ports": [{ "name": "metrics", "port": 9090 }, { "name": "http", "port": 8080 }],
        "endpoints": pods.iter().map(endpoint).collect::<Vec<_>>(),
    });
    slice.to_string()
}
