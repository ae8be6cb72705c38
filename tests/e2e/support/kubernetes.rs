//! A real Kubernetes API server over a real etcd. There are no nodes and no controllers, so a
//! test writes EndpointSlices and statuses itself. It takes seconds to start: use few.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Authority, Connection, Dir, Message, Port, Process, Program, Signal, program};

pub struct Kubernetes {
    api_server: Process,
    _etcd: Process,
    program: Program,
    arguments: Vec<String>,
    authority: Authority,
    ports: [Port; 3],
    dir: Dir,
}

impl Kubernetes {
    /// Endpoints may not be on loopback: for those, start it inside [`super::in_own_network`].
    pub fn start() -> Option<Self> {
        let (etcd, program) = (program("etcd")?, program("kube-apiserver")?);
        let (dir, authority) = (Dir::new(), Authority::new("kubernetes"));
        let ports = [(); 3].map(|()| Port::reserve());
        let [api, store, peer] = &ports;
        authority.issue(&["127.0.0.1"]).write(&dir, "server");
        dir.write("ca.pem", authority.pem());
        dir.write("tokens.csv", format!("{ADMIN_TOKEN},admin,admin,system:masters\n"));

        let etcd_arguments = format!(
            "--data-dir=etcd --listen-client-urls=http://{store} \
             --advertise-client-urls=http://{store} --listen-peer-urls=http://{peer} \
             --initial-advertise-peer-urls=http://{peer} --initial-cluster=default=http://{peer}"
        );
        let etcd =
            Process::start(etcd.command().current_dir(dir.path()).args(etcd_arguments.split(' ')));
        etcd.wait_for_start(|| Connection::try_open(store.address()).ok());

        let arguments = format!(
            "--etcd-servers=http://{store} --bind-address=127.0.0.1 --secure-port={} \
             --advertise-address=192.0.2.1 --endpoint-reconciler-type=none \
             --service-cluster-ip-range=198.51.100.0/24 --authorization-mode=RBAC \
             --tls-cert-file=server.pem --tls-private-key-file=server.key \
             --token-auth-file=tokens.csv --service-account-issuer=https://kubernetes.test \
             --service-account-key-file=server.pem --service-account-signing-key-file=server.key \
             --enable-priority-and-fairness=false --permit-address-sharing",
            api.number()
        );
        let arguments: Vec<_> = arguments.split(' ').map(str::to_owned).collect();
        let api_server = Process::start(program.command().current_dir(dir.path()).args(&arguments));
        let started = Self { api_server, _etcd: etcd, program, arguments, authority, ports, dir };
        started.wait_until_ready();
        Some(started)
    }

    pub fn address(&self) -> SocketAddr {
        self.ports[0].address()
    }

    pub fn ca_pem(&self) -> String {
        self.authority.pem()
    }

    /// A request by the cluster's administrator.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, content_type: &str, body: &str) -> Message {
        self.try_request(method, path, content_type, body).expect("asking the API server")
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.request("GET", path, JSON, "").expect(200).json()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.request("DELETE", path, JSON, "").expect(200);
    }

    /// Applies YAML or JSON documents to the namespace `default`, refusing unknown fields.
    /// Returns the server's warnings.
    #[track_caller]
    pub fn apply(&self, documents: &str) -> Vec<String> {
        let mut warnings = Vec::new();
        for object in serde_saphyr::from_multiple::<Value>(documents).unwrap() {
            let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap();
            let (version, kind) = (text("/apiVersion"), text("/kind").to_lowercase());
            let root = if version == "v1" { "api" } else { "apis" };
            let scope = if kind == "namespace" { "" } else { "/namespaces/default" };
            let path = format!(
                "/{root}/{version}{scope}/{}s/{}?fieldManager=test&force=true&fieldValidation=Strict",
                kind.replace("policy", "policie"),
                text("/metadata/name"),
            );
            let answer =
                self.request("PATCH", &path, "application/apply-patch+yaml", &object.to_string());
            assert!(matches!(answer.status(), 200 | 201), "{path}: {}", answer.text());
            warnings.extend(answer.values("warning").into_iter().map(str::to_owned));
        }
        warnings
    }

    /// Applies a file of `deploy/kubernetes`.
    #[track_caller]
    pub fn apply_shipped(&self, name: &str) -> Vec<String> {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/kubernetes").join(name);
        self.apply(&std::fs::read_to_string(path).unwrap())
    }

    /// A token of a service account in `default`; `rbac.yaml` makes `shardgate`.
    #[track_caller]
    pub fn token(&self, account: &str) -> String {
        let path = format!("/api/v1/namespaces/default/serviceaccounts/{account}/token");
        let answer = self.request("POST", &path, JSON, r#"{"spec":{}}"#).expect(201).json();
        answer["status"]["token"].as_str().unwrap().to_owned()
    }

    /// A file for `KUBECONFIG`, which acts as that service account.
    #[track_caller]
    pub fn kubeconfig(&self, account: &str) -> PathBuf {
        let server = format!("https://{}", self.address());
        let cluster = json!({ "server": server, "certificate-authority": self.dir.join("ca.pem") });
        let config = json!({
            "current-context": "test",
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
            "clusters": [{ "name": "test", "cluster": cluster }],
            "users": [{ "name": "test", "user": { "token": self.token(account) } }],
        });
        self.dir.write(&format!("{account}.kubeconfig"), config.to_string())
    }

    /// Kills the API server. What it stored stays.
    pub fn stop(&self) {
        self.api_server.signal(Signal::KILL);
        self.api_server.finish();
    }

    pub fn restart(&mut self) {
        let mut command = self.program.command();
        self.api_server =
            Process::start(command.current_dir(self.dir.path()).args(&self.arguments));
        self.wait_until_ready();
    }

    fn wait_until_ready(&self) {
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            self.api_server.wait_for_start(|| {
                self.try_request("GET", path, JSON, "").ok().filter(|answer| answer.status() == 200)
            });
        }
    }

    fn try_request(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: &str,
    ) -> std::io::Result<Message> {
        let fields =
            [("Authorization", &*format!("Bearer {ADMIN_TOKEN}")), ("Content-Type", content_type)];
        let connection = Connection::try_open(self.address())?;
        connection
            .tls_client(self.authority.client(), "127.0.0.1")
            .try_request(method, path, &fields, body)
    }
}

const ADMIN_TOKEN: &str = "test-admin";
const JSON: &str = "application/json";
