//! A shell in a tmux window.

use crate::support::*;

pub struct Terminal {
    tmux: Program,
    dir: Dir,
    _server: Process,
}

impl Terminal {
    /// Runs `shardgate ARGUMENTS`, whose exit code the shell then prints as `exit N`. `None` if
    /// the test is skipped.
    pub fn run(arguments: &str, width: usize, height: usize) -> Option<Self> {
        let (tmux, dir) = (program("tmux")?, Dir::new());
        let mut server = tmux.command();
        server.args(["-D", "-f", "/dev/null", "-S"]).arg(dir.join(SOCKET)).env("LC_ALL", "C.UTF-8");
        let server = Process::start(&mut server);
        server.wait_for_start(|| dir.join(SOCKET).exists().then_some(()));

        let terminal = Self { tmux, dir, _server: server };
        let script = format!("trap : INT; echo before; \"$0\" {arguments}; echo exit $?; read _");
        let (width, height) = (width.to_string(), height.to_string());
        let window = ["new-session", "-d", "-x", &width, "-y", &height];
        terminal.tmux(&[&window[..], &["sh", "-c", &script, PROGRAM]].concat());
        Some(terminal)
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// Returns the screen that has it.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        let what = format!("the terminal shows {text:?}");
        wait_for(&what, || Some(self.screen()).filter(|screen| screen.contains(text)))
    }

    pub fn resize(&self, width: usize, height: usize) {
        self.tmux(&["resize-window", "-x", &width.to_string(), "-y", &height.to_string()]);
    }

    /// Presses Ctrl-C, and returns what is left on the screen after a clean exit.
    #[track_caller]
    pub fn interrupt(&self) -> String {
        self.tmux(&["send-keys", "C-c"]);
        let screen = self.wait_for("exit 0");
        assert_eq!(self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
        screen
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let socket = self.dir.join(SOCKET);
        run(self.tmux.command().args(["-u", "-S"]).arg(socket).args(arguments)).success()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the terminal\n{}", self.screen());
        }
    }
}

const SOCKET: &str = "tmux";
const PROGRAM: &str = env!("CARGO_BIN_EXE_shardgate");
