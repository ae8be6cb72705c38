//! The real binary.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::{Connection, Dir, Message, Metrics, Output, Process, run};

/// The binary under test, for commands that need no running balancer.
pub fn shardgate() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shardgate"));
    command.stdin(Stdio::null()).env_remove("NOTIFY_SOCKET").env("NO_COLOR", "1");
    command
}

/// A running `shardgate run`. It derefs to its [`Process`], for `signal`, `log` and `finish`.
///
/// A configuration need only say what the test is about. Where it leaves them out, it is given
/// one shard, an admin server and an HTTP listener on free ports, and a route to its only cluster.
pub struct Proxy {
    process: Process,
    dir: Dir,
    admin: SocketAddr,
    address: Option<SocketAddr>,
}

impl Proxy {
    /// Balances over these backends, with every default.
    #[track_caller]
    pub fn to(backends: &[&dyn Display]) -> Self {
        let backends: Vec<_> = backends.iter().map(ToString::to_string).collect();
        Self::start(&format!("clusters.app.backends = {backends:?}"))
    }

    /// Starts the balancer, and waits for `/ready`.
    #[track_caller]
    pub fn start(config: &str) -> Self {
        Self::start_in(&Dir::new(), config)
    }

    /// For a configuration that names files in `dir`.
    #[track_caller]
    pub fn start_in(dir: &Dir, config: &str) -> Self {
        Self::launch(dir, &mut Self::command(dir, config)).ready()
    }

    /// Writes `shardgate.toml` and gives the command that runs it, to adjust and `launch`, or to
    /// `run` when it should fail.
    pub fn command(dir: &Dir, config: &str) -> Command {
        let mut command = shardgate();
        command.args(["run", "--config"]).arg(dir.write(FILE, Self::complete(config)));
        command
    }

    /// Starts any command that serves, and waits only until it has logged its admin address.
    #[track_caller]
    pub fn launch(dir: &Dir, command: &mut Command) -> Self {
        let process = Process::start(command);
        let admin = process.wait_for_start(|| admin_address(&process.log()));
        Self { process, dir: dir.clone(), admin, address: None }
    }

    #[track_caller]
    pub fn ready(mut self) -> Self {
        self.wait_for_start(|| {
            let answer =
                Connection::try_open(self.admin).ok()?.try_request("GET", "/ready", &[], "");
            (answer.ok()?.status() == 200).then_some(())
        });
        // An admin server that wants a token does not tell.
        if self.admin_get("/status").status() == 200 {
            self.address = Some(self.listener(0));
        }
        self
    }

    /// Runs `shardgate check` on a configuration.
    #[track_caller]
    pub fn check(dir: &Dir, config: &str) -> Output {
        run(shardgate().args(["check", "--config"]).arg(dir.write(FILE, Self::complete(config))))
    }

    /// The text that is written for `config`. What is not TOML stays as it is.
    pub fn complete(config: &str) -> String {
        let Ok(mut file) = config.parse::<toml::Table>() else { return config.to_owned() };
        let free = || toml::toml! { address = "127.0.0.1:0" };
        file.entry("shards").or_insert(1.into());
        if let Some(admin) = file.entry("admin").or_insert(free().into()).as_table_mut() {
            admin.entry("address").or_insert("127.0.0.1:0".into());
        }
        let listeners = file.entry("listeners").or_insert(vec![free()].into());
        let is_http = |listener: &toml::Value| listener.get("protocol") != Some(&"tcp".into());
        let serves_http = listeners.as_array().is_some_and(|all| all.iter().any(is_http));
        let clusters = file.get("clusters").and_then(toml::Value::as_table);
        if let Some(clusters) = clusters.filter(|clusters| serves_http && clusters.len() == 1) {
            let name = clusters.keys().next().unwrap().clone();
            file.entry("routes").or_insert(vec![toml::toml! { cluster = name }].into());
        }
        file.to_string()
    }

    /// The first listener's address at the start.
    pub fn address(&self) -> SocketAddr {
        self.address.unwrap_or_else(|| self.listener(0))
    }

    /// The first address of a listener, by its position in the file.
    #[track_caller]
    pub fn listener(&self, index: usize) -> SocketAddr {
        self.listener_addresses(index)[0]
    }

    #[track_caller]
    pub fn listener_addresses(&self, index: usize) -> Vec<SocketAddr> {
        serde_json::from_value(self.status()["listeners"][index]["addresses"].take()).unwrap()
    }

    /// `http://` and the first listener, for outside programs.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address())
    }

    #[track_caller]
    pub fn connect(&self) -> Connection {
        Connection::open(self.address())
    }

    /// One GET, on a connection of its own.
    #[track_caller]
    pub fn get(&self, target: &str) -> Message {
        self.connect().get(target)
    }

    pub fn admin(&self) -> SocketAddr {
        self.admin
    }

    #[track_caller]
    pub fn admin_get(&self, target: &str) -> Message {
        Connection::open(self.admin).get(target)
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.admin_get("/status").expect(200).json()
    }

    /// A cluster's entries under `backends` in `/status`.
    #[track_caller]
    pub fn backends(&self, cluster: &str) -> Vec<Value> {
        self.status()["clusters"][cluster]["backends"].as_array().cloned().unwrap_or_default()
    }

    /// The `state` of the backend at an address; `None` if it is not in the cluster.
    #[track_caller]
    pub fn state(&self, cluster: &str, backend: &dyn Display) -> Option<String> {
        let backends = self.backends(cluster);
        let entry = backends.iter().find(|entry| entry["address"] == backend.to_string())?;
        entry["state"].as_str().map(str::to_owned)
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        Metrics::parse(&self.admin_get("/metrics").expect(200).text())
    }

    /// Runs `shardgate ARGUMENTS --admin ADDRESS`.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> Output {
        run(shardgate().args(arguments).args(["--admin", &self.admin.to_string()]))
    }

    /// Replaces the configuration file, and tells nobody.
    pub fn rewrite(&self, config: &str) -> PathBuf {
        self.dir.write(FILE, Self::complete(config))
    }

    /// Replaces the configuration file, and runs `shardgate reload`.
    #[track_caller]
    pub fn reload(&self, config: &str) -> Output {
        self.rewrite(config);
        self.cli(&["reload"])
    }

    pub fn dir(&self) -> &Dir {
        &self.dir
    }
}

impl Deref for Proxy {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

/// A panic costs only one connection, so a test could pass over it unawares.
impl Drop for Proxy {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert!(!self.log().contains("panicked"), "the balancer panicked");
        }
    }
}

fn admin_address(log: &str) -> Option<SocketAddr> {
    let mut whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines.find_map(|line| {
        let url = line.split_once("admin")?.1.split_once("http://")?.1;
        url.split([' ', '/', ',', ';', ')', '\n']).next()?.parse().ok()
    })
}

const FILE: &str = "shardgate.toml";
