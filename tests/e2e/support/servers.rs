//! Real outside servers. Each `start` gives `None`, having skipped the test, if its program is
//! missing. Each shows as its address.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Connection, Dir, Port, Process, Program, program, run};

pub struct Redis {
    /// For `Signal::STOP`, which makes it hang.
    pub process: Process,
    port: Port,
    server: Program,
    cli: Program,
    arguments: Vec<String>,
}

impl Redis {
    pub fn start() -> Option<Self> {
        Self::start_with(&[])
    }

    /// With more arguments, such as `["--requirepass", "secret"]`.
    pub fn start_with(arguments: &[&str]) -> Option<Self> {
        let (server, cli, port) =
            (program("redis-server")?, program("redis-cli")?, Port::reserve());
        let number = port.number().to_string();
        let always = ["--bind", "127.0.0.1", "--port", &number, "--save", ""];
        let arguments: Vec<_> = always.iter().chain(arguments).map(|&word| word.into()).collect();
        let process = Process::start(server.command().args(&arguments));
        wait_for_port(&process, &port);
        Some(Self { process, port, server, cli, arguments })
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.port)
    }

    /// What `redis-cli` prints for a command, trimmed.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> String {
        let port = self.port.number().to_string();
        run(self.cli.command().args(["-p", &port]).args(arguments)).success().trim().to_owned()
    }

    /// Kills it; its port then refuses connections.
    pub fn stop(&self) {
        self.process.signal(super::Signal::KILL);
        self.process.finish();
    }

    /// Starts it again after [`Self::stop`], empty, on the same port.
    pub fn restart(&mut self) {
        self.process = Process::start(self.server.command().args(&self.arguments));
        wait_for_port(&self.process, &self.port);
    }
}

impl fmt::Display for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.port.fmt(f)
    }
}

pub struct Prometheus {
    pub process: Process,
    port: Port,
    _dir: Dir,
}

impl Prometheus {
    /// Scrapes `targets` as the job `shardgate`, and evaluates `rule_files`, four times a second.
    /// The first scrape comes only after some 5 s.
    pub fn start(targets: &[SocketAddr], rule_files: &[&Path]) -> Option<Self> {
        let (prometheus, dir, port) = (program("prometheus")?, Dir::new(), Port::reserve());
        let config = json!({
            "global": { "scrape_interval": "250ms", "evaluation_interval": "250ms" },
            "rule_files": rule_files,
            "scrape_configs": [{ "job_name": "shardgate", "static_configs": [{ "targets": targets }] }],
        });
        dir.write("prometheus.yml", config.to_string());
        let mut command = prometheus.command();
        command.current_dir(dir.path()).arg("--config.file=prometheus.yml");
        command.args(["--storage.tsdb.path=data", &format!("--web.listen-address={port}")]);
        let process = Process::start(&mut command);
        process.wait_for_start(|| {
            let answer = Connection::try_open(port.address()).ok()?.get("/-/ready");
            (answer.status() == 200).then_some(())
        });
        Some(Self { process, port, _dir: dir })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port)
    }

    /// The `data` of an answer of its API.
    #[track_caller]
    pub fn get(&self, target: &str) -> Value {
        Connection::open(self.port.address()).get(target).expect(200).json()["data"].take()
    }

    /// The value of each series that an instant query gives.
    #[track_caller]
    pub fn query(&self, query: &str) -> Vec<f64> {
        let query = utf8_percent_encode(query, NON_ALPHANUMERIC);
        let data = self.get(&format!("/api/v1/query?query={query}"));
        let series = data["result"].as_array().unwrap().iter();
        series.map(|series| series["value"][1].as_str().unwrap().parse().unwrap()).collect()
    }
}

pub struct Nginx {
    pub process: Process,
    port: Port,
}

impl Nginx {
    /// Serves `dir`. `listen` is added to the `listen` directive, and `server` to its block.
    pub fn start(dir: &Dir, listen: &str, server: &str) -> Option<Self> {
        let (nginx, port) = (program("nginx")?, Port::reserve());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind}_temp;"))
            .concat();
        let config = format!(
            "daemon off; master_process off; user root root; pid nginx.pid; events {{}}
             http {{ access_log off; {temporary}
                     server {{ listen {port} {listen}; root .; {server} }} }}"
        );
        let mut command = nginx.command();
        command.args(["-e", "stderr", "-p"]).arg(dir.path());
        let process = Process::start(command.arg("-c").arg(dir.write("nginx.conf", config)));
        wait_for_port(&process, &port);
        Some(Self { process, port })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }
}

impl fmt::Display for Nginx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.port.fmt(f)
    }
}

fn wait_for_port(process: &Process, port: &Port) {
    process.wait_for_start(|| Connection::try_open(port.address()).ok());
}
