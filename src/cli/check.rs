//! `check`.

use std::path::{Path, PathBuf};

use anyhow::bail;

use super::run::File;
use crate::config::autoscale::Driver;
use crate::config::{CommandLine, Config, KeyPath, Problem};
use crate::control::Loaded;
use crate::discovery;

#[derive(Debug, clap::Args)]
pub struct Check {
    /// The same as --config
    #[arg(value_name = "FILE", conflicts_with = "config")]
    path: Option<PathBuf>,
    #[command(flatten)]
    file: File,
}

impl Check {
    pub fn run(mut self) -> anyhow::Result<()> {
        self.file.config = self.path.unwrap_or(self.file.config);
        let source = self.file.origin()?.read().map_err(anyhow::Error::msg)?;
        let mut loaded = Loaded::load(source, None).map_err(anyhow::Error::msg)?;
        loaded.warnings.extend(discovery::check(&loaded.plan.config));
        loaded.warnings.extend(missing_files(&loaded.plan.config));
        loaded.rendered_warnings().iter().for_each(|warning| eprintln!("{warning}"));
        // A running balancer only warns, so that one lapsed certificate cannot take down the rest.
        if let Some(expired) = loaded.expired_certificates().next() {
            bail!("{expired}");
        }
        let config = loaded.config();
        super::print(format!(
            "{} is valid: {} listener(s), {} route(s), {} cluster(s)",
            self.file.config.display(),
            config.listeners.len(),
            config.routes.len(),
            config.clusters.len(),
        ))
    }
}

/// Only warnings, for the configuration may be meant for another machine.
fn missing_files(config: &Config) -> Vec<Problem> {
    let mut problems = Vec::new();
    let log = config.access_log.get().and_then(|log| log.path.as_deref());
    if let Some(directory) = log.and_then(Path::parent).filter(|it| !it.is_dir()) {
        let message = format!("there is no directory {}", directory.display());
        problems.push(Problem::new(KeyPath::new("access_log").key("path"), message));
    }
    for (name, cluster) in &config.clusters {
        let (key, commands) = match cluster.autoscale.as_ref().map(|it| &it.driver) {
            Some(Driver::Process(process)) => ("process", vec![&process.command]),
            Some(Driver::Command(it)) => ("command", it.count.iter().chain([&it.scale]).collect()),
            _ => continue,
        };
        for command in commands.into_iter().filter(|command| !is_installed(command)) {
            let message = format!("there is no program {}", command.program.display());
            problems.push(Problem::new(KeyPath::cluster(name).key("autoscale").key(key), message));
        }
    }
    problems
}

fn is_installed(CommandLine { program, directory, .. }: &CommandLine) -> bool {
    // Joining an absolute path gives that path.
    let places = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    std::env::split_paths(&places).any(|place| directory.join(place).join(program).is_file())
}
