//! Outside programs, which `scripts/install-test-tools` installs.

use std::env;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::{Output, run};

/// Finds a program, or [`skip`]s the test: `let Some(curl) = program("curl") else { return };`
///
/// `python-grpc` is a Python that has `grpcio` and `grpcio-health-checking`.
#[track_caller]
pub fn program(name: &str) -> Option<Program> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map_or_else(|| env::home_dir().unwrap_or_default().join(".cache"), PathBuf::from);
    let tools = env::var_os("SHARDGATE_TEST_TOOLS")
        .map_or_else(|| cache.join("shardgate/tools"), PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = [tools.join("bin")].into_iter().chain(env::split_paths(&path));
    let found = directories
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .map(|directory| directory.join(name))
        .find(|path| path.is_file());
    if found.is_none() {
        skip(&format!("{name} is not installed"));
    }
    found.map(Program)
}

pub struct Program(PathBuf);

impl Program {
    /// With no input, and none of the user's proxy settings.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.0);
        command.stdin(Stdio::null()).env("no_proxy", "*").env("NO_PROXY", "*");
        command
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Output {
        run(self.command().args(arguments))
    }
}

/// Reports that the calling test cannot run on this machine. In CI that is a failure.
#[track_caller]
pub fn skip(reason: &str) {
    assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "CI may skip no test: {reason}");
    let line = format!("skipped {}: {reason}\n", test_name());
    match env::var_os("SHARDGATE_TEST_SKIPS") {
        Some(path) => {
            OpenOptions::new().append(true).open(path).unwrap().write_all(line.as_bytes())
        }
        // Unlike `eprint!`, this is not captured.
        None => std::io::stderr().write_all(line.as_bytes()),
    }
    .unwrap();
}

/// Runs the calling test again in a network namespace of its own, and `body` in there. All of
/// 192.0.2.0/24 is on its `lo`, and nothing outside can be reached. Call it first in the test.
#[track_caller]
pub fn in_own_network(body: impl FnOnce()) {
    const INSIDE: &str = "SHARDGATE_TEST_NAMESPACE";
    let (Some(unshare), Some(ip)) = (program("unshare"), program("ip")) else { return };
    if env::var_os(INSIDE).is_some() {
        ip.run(&["link", "set", "lo", "up"]).success();
        ip.run(&["address", "add", "192.0.2.1/24", "dev", "lo"]).success();
        return body();
    }
    let namespaces = ["--map-root-user", "--net", "--mount"];
    let trial = run(unshare.command().args(namespaces).arg("true"));
    if trial.code != Some(0) {
        return skip(&format!("no network namespace can be made: {}", trial.stderr.trim()));
    }
    let mut again = unshare.command();
    again.args(namespaces).arg(env::current_exe().unwrap()).env(INSIDE, "1");
    let output = again.args(["--exact", "--include-ignored", &test_name()]).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    std::io::stderr().write_all(&output.stderr).unwrap();
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}

fn test_name() -> String {
    std::thread::current().name().unwrap_or("a test").to_owned()
}
