//! The command line.

mod actions;
mod check;
mod client;
mod demo;
mod histogram;
mod log;
mod run;
mod screen;
mod simulate;
mod status;
mod table;
mod view;
mod watch;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

pub use self::run::services;
use crate::config::Config;

#[derive(Debug, Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Watch the balancer get through a bad day, over built-in backends and load
    Demo(demo::Demo),
    #[command(hide = true)]
    DemoBackend(crate::demo::Backend),
    /// Serve, from a configuration file or from --listen and --to
    Run(run::Run),
    /// Load a configuration and its certificates, and serve nothing
    Check(check::Check),
    /// Show a running balancer's shards, backends, limits and breakers
    Status(status::Status),
    /// Show latency for each shard, and merged
    Histogram(histogram::Histogram),
    /// Read the configuration and its certificates again, closing no connection
    Reload(actions::Reload),
    /// Send a running balancer a whole configuration
    Push(actions::Push),
    /// Hand over to the binary now at the running one's path, refusing no connection
    Upgrade(client::Admin),
    /// Give a backend no new work, and let what it has finish
    Drain {
        #[command(flatten)]
        backend: actions::Backend,
        /// Return only when its work has finished
        #[arg(long)]
        wait: bool,
    },
    /// Give a drained backend work again
    Undrain(actions::Backend),
    /// Replay a load trace against an autoscaling policy
    Simulate(Box<simulate::Simulate>),
    #[command(hide = true)]
    Keeper(crate::scaling::keeper::Keeper),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Print the configuration's JSON Schema, for editors
    Schema,
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(demo) => demo.run().await,
            Self::DemoBackend(backend) => backend.run().await,
            Self::Run(run) => run.run().await,
            Self::Check(check) => check.run(),
            Self::Status(status) => status.run().await,
            Self::Histogram(histogram) => histogram.run().await,
            Self::Reload(reload) => reload.run().await,
            Self::Push(push) => push.run().await,
            Self::Upgrade(admin) => actions::upgrade(admin).await,
            Self::Drain { backend, wait } => backend.act(&format!("/drain?wait={wait}")).await,
            Self::Undrain(backend) => backend.act("/undrain").await,
            Self::Simulate(simulate) => simulate.run(),
            Self::Keeper(keeper) => keeper.run().await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "shardgate", &mut script);
                print(String::from_utf8(script)?)
            }
            Self::Schema => print(serde_json::to_string_pretty(&Config::schema())?),
        }
    }
}

pub fn main() -> ExitCode {
    match execute(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> anyhow::Result<()> {
    if matches!(command, Command::Run(_) | Command::Demo(_)) {
        crate::control::claim_resources();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command.run());
    // A read from a file system that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

/// Like `println!`, but a reader that has seen enough, such as `head`, is no error.
fn print(text: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Cli::command().debug_assert();
    }
}
