//! Scales by running the operator's own commands.

use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, copy, sink};
use tokio::process::Command;
use tokio::time::timeout;

use super::Count;
use crate::autoscale::Lapse;
use crate::config::CommandLine;
use crate::config::autoscale::Commands;
use crate::runtime::end_with_parent;

pub(super) async fn scale(commands: &Commands, desired: u32, cluster: &str) -> Result<()> {
    let desired = desired.to_string();
    let mut command = prepare(&commands.scale, cluster);
    command.args(commands.scale.arguments.iter().map(|word| word.replace("{desired}", &desired)));
    command.env("SHARDGATE_DESIRED", desired);
    run(command, commands).await.map(drop).context("`scale`")
}

pub(super) async fn count(line: &CommandLine, commands: &Commands, cluster: &str) -> Result<Count> {
    let mut command = prepare(line, cluster);
    command.args(&line.arguments);
    let printed = run(command, commands).await.context("`count`")?;
    let numbers: Result<Vec<u32>, _> = printed.split_whitespace().map(str::parse).collect();
    match numbers.as_deref() {
        Ok(&[ordered]) => Ok(Count { ordered, ready: None }),
        Ok(&[ordered, ready]) => Ok(Count { ordered, ready: Some(ready) }),
        _ => bail!("`count` printed {:?}, and not one or two whole numbers", excerpt(&printed)),
    }
}

fn prepare(line: &CommandLine, cluster: &str) -> Command {
    let mut command = Command::new(&line.program);
    command
        .current_dir(&line.directory)
        .env("SHARDGATE_CLUSTER", cluster)
        .env_remove("NOTIFY_SOCKET");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    end_with_parent(command.as_std_mut());
    command
}

/// Returns what it printed.
async fn run(mut command: Command, commands: &Commands) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let (mut printed, mut complaint) = (Vec::new(), Vec::new());
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let finished = async {
        tokio::select! {
            biased;
            _ = async { tokio::join!(collect(stdout, &mut printed), collect(stderr, &mut complaint)) } => {}
            // What it left running in the background may keep the pipes open.
            _ = async { (child.wait().await, tokio::time::sleep(LAST_WORDS).await) } => {}
        }
        child.wait().await
    };
    let limit = commands.timeout.get();
    let status = timeout(limit, finished)
        .await
        .map_err(|_| anyhow!("it was killed after {}", Lapse(limit)))??;
    group.0 = None;
    ensure!(status.success(), "{status}: {:?}", excerpt(&String::from_utf8_lossy(&complaint)));
    Ok(String::from_utf8_lossy(&printed).into())
}

async fn collect(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) {
    let Some(pipe) = pipe else { return };
    let mut start = pipe.take(LONGEST_OUTPUT);
    let _ = start.read_to_end(kept).await;
    let _ = copy(&mut start.into_inner(), &mut sink()).await;
}

/// The end, where a tool says what went wrong.
fn excerpt(text: &str) -> &str {
    let text = text.trim();
    &text[text.ceil_char_boundary(text.len().saturating_sub(LONGEST_EXCERPT))..]
}

/// Kills a command that is given up on, with all that it started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

const LONGEST_OUTPUT: u64 = 64 * 1024;
const LONGEST_EXCERPT: usize = 300;
const LAST_WORDS: std::time::Duration = std::time::Duration::from_millis(200);
