//! Child processes and their files.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process};

use super::{PATIENCE, wait_for, wait_within};

/// Runs a command to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Output {
    Process::start(command).finish()
}

/// A running program. It and its descendants are killed when it is dropped or the tests die.
/// Its standard input is the command's: set it if the program reads any.
pub struct Process {
    command: String,
    child: Mutex<Child>,
    /// Leads the process group, and kills it when its input closes.
    reaper: Child,
    output: Dir,
}

impl Process {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut reaper = Command::new("sh");
        reaper.args(["-c", "read -r _; kill -KILL 0"]).stdin(Stdio::piped()).process_group(0);
        let reaper = reaper.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let output = Dir::new();
        let child = command
            .process_group(reaper.id() as i32)
            .stdout(File::create(output.join("stdout")).unwrap())
            .stderr(File::create(output.join("stderr")).unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("starting {command:?}: {error}"));
        Self { command: format!("{command:?}"), child: Mutex::new(child), reaper, output }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        assert_eq!(self.exit_status(), None, "the process has already ended");
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        self.output.read("stderr")
    }

    pub fn stdout(&self) -> String {
        self.output.read("stdout")
    }

    /// Waits for a line of the log that holds `text`, and returns it.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        wait_for(&format!("the log says {text:?}"), || {
            self.log().lines().find(|line| line.contains(text)).map(str::to_owned)
        })
    }

    /// Waits until `poll` gives a value, and fails at once if the process ends first.
    #[track_caller]
    pub fn wait_for_start<T>(&self, mut poll: impl FnMut() -> Option<T>) -> T {
        wait_within(3 * PATIENCE, &format!("{} has started", self.command), || {
            assert_eq!(self.exit_status(), None, "{} ended while starting", self.command);
            poll()
        })
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn finish(&self) -> Output {
        let what = format!("{} has ended", self.command);
        let status = wait_within(3 * PATIENCE, &what, || self.exit_status());
        Output { code: status.code(), stdout: self.stdout(), stderr: self.log() }
    }

    /// A figure of `/proc/PID/status` in bytes, such as `VmRSS` or its peak, `VmHWM`.
    pub fn memory(&self, name: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        1024 * line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
    }

    pub fn open_descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let ended = self.exit_status();
        self.reaper.wait().ok();
        let child = self.child.get_mut().unwrap();
        child.kill().and_then(|()| child.wait()).ok();
        if std::thread::panicking() {
            let output = self.stdout() + &self.log();
            let lines: Vec<_> = output.lines().collect();
            let tail = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
            eprintln!("--- {} (exit: {ended:?})\n{tail}", self.command);
        }
    }
}

/// What a finished process left.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts exit code 0, and returns the standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts exit code 1, and returns the standard error.
    #[track_caller]
    pub fn failure(self) -> String {
        assert_eq!(self.code, Some(1), "{}{}", self.stdout, self.stderr);
        self.stderr
    }
}

/// A temporary directory, removed with its last clone.
#[derive(Clone)]
pub struct Dir(Arc<tempfile::TempDir>);

impl Dir {
    pub fn new() -> Self {
        Self(Arc::new(tempfile::Builder::new().prefix("shardgate-").tempdir().unwrap()))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// Replaces a file in one step, by a rename, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let (path, draft) = (self.join(name), self.join(&format!("{name}.draft")));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, contents).and_then(|()| fs::rename(&draft, &path)).unwrap();
        path
    }

    /// A file's text; empty if there is no such file yet.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.join(name)).unwrap_or_default()).into_owned()
    }
}

impl Default for Dir {
    fn default() -> Self {
        Self::new()
    }
}

const LINES_SHOWN: usize = 60;
