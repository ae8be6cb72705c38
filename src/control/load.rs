//! From text to a plan. Every way of giving a configuration comes through here, and nothing here
//! touches the running balancer.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;

use super::names::Names;
use super::sockets::{Purpose, Role};
use super::{clients, machine};
use crate::config::{Config, KeyPath, Problem, Reference, Secret, Source};
use crate::shard::Plan;

/// Where the local configuration comes from, at start and at each reload.
#[derive(Clone, Debug)]
pub enum Origin {
    File(PathBuf),
    Text(Source),
}

impl Origin {
    pub fn read(&self) -> Result<Source, String> {
        match self {
            Self::File(path) => Source::read(path).map_err(|problem| problem.to_string()),
            Self::Text(source) => Ok(source.clone()),
        }
    }
}

/// A configuration that has passed every check.
pub struct Loaded {
    pub plan: Arc<Plan>,
    /// What the admin server requires, if anything.
    pub token: Option<String>,
    /// A hash of the text in force, so that it agrees across restarts and instances.
    pub version: String,
    pub at: Timestamp,
    /// Faults that do not stop it from serving.
    pub warnings: Vec<Problem>,
    pub(super) names: Names,
    pub(super) local: Source,
    pub(super) pushed: Option<Source>,
}

impl Loaded {
    /// Blocks. An error is the diagnostic, ready to show.
    pub fn load(local: Source, pushed: Option<Source>) -> Result<Self, String> {
        Draft::parse(local, pushed)?.build(None)
    }

    pub fn config(&self) -> &Config {
        &self.plan.config
    }

    /// The text in force.
    pub fn source(&self) -> &Source {
        self.pushed.as_ref().unwrap_or(&self.local)
    }

    pub fn rendered_warnings(&self) -> Vec<String> {
        let shown = self.warnings.iter().take(WARNINGS_SHOWN);
        let mut rendered: Vec<_> = shown.map(|one| self.source().render_warning(one)).collect();
        if self.warnings.len() > WARNINGS_SHOWN {
            rendered.push(format!("warning: and {} more", self.warnings.len() - WARNINGS_SHOWN));
        }
        rendered
    }

    pub fn expired_certificates(&self) -> impl Iterator<Item = Problem> {
        self.plan.certificates().filter_map(|expiry| expiry.problem(self.at))
    }

    /// The listeners' addresses in the file's order, then the admin server's.
    pub(super) fn addresses(&self) -> Vec<Purpose> {
        let Config { listeners, admin, .. } = self.config();
        let mut wanted = Vec::new();
        for listener in listeners {
            for (nth, address) in listener.address.iter().enumerate() {
                let role = Role::Listener { name: listener.name.clone(), nth };
                wanted.push(Purpose { role, address: address.0 });
            }
        }
        wanted.push(Purpose { role: Role::Admin, address: admin.address.0 });
        let metrics = admin.metrics_address;
        wanted.extend(metrics.map(|address| Purpose { role: Role::Metrics, address: address.0 }));
        wanted
    }
}

/// A configuration that has been parsed, before any file that it names has been read.
pub(super) struct Draft {
    pub config: Config,
    pub warnings: Vec<Problem>,
    local: Source,
    pushed: Option<Source>,
}

impl Draft {
    pub fn parse(local: Source, pushed: Option<Source>) -> Result<Self, String> {
        let parse = |source: &Source| source.parse().map_err(|problem| source.explain(&problem));
        let (mut config, mut warnings) = (parse(&local)?, Vec::new());
        if let Some(pushed) = &pushed {
            config = confine(parse(pushed)?, config, &mut warnings)
                .map_err(|problem| pushed.explain(&problem))?;
        }
        Ok(Self { config, warnings, local, pushed })
    }

    pub fn build(self, previous: Option<&Plan>) -> Result<Loaded, String> {
        let Self { config, mut warnings, local, pushed } = self;
        let source = pushed.as_ref().unwrap_or(&local);
        let token =
            config.admin.token.as_ref().map(Secret::reveal).transpose().map_err(|cause| {
                local.explain(&Problem::new(KeyPath::new("admin").key("token"), cause))
            })?;
        let resources = previous.map_or_else(|| machine::resources(&config), |plan| plan.resources);
        let plan = Plan::build(Arc::new(config), resources, previous)
            .and_then(|plan| clients::check(&plan).map(|()| plan))
            .map_err(|problem| source.explain(&problem))?;
        let at = Timestamp::now();
        warnings.extend(plan.certificates().filter_map(|expiry| expiry.problem(at)));
        warnings.extend(plan.config.doubts());
        warnings.extend(plan.router.unreachable(&plan.config));
        let version = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(source.text.as_bytes()));
        Ok(Loaded {
            names: Names::new(&plan),
            plan: Arc::new(plan),
            token,
            version,
            at,
            warnings,
            local,
            pushed,
        })
    }
}

/// Keeps a pushed configuration to what the local one allows, and gives it the local one's settings
/// for the process itself, so that no push can move or open up the admin server.
fn confine(pushed: Config, mut local: Config, notes: &mut Vec<Problem>) -> Result<Config, Problem> {
    // An error about a file may quote it, and a link gives a secret's file a second name.
    let secret = |reference: &Reference| match reference {
        Reference::Secret(file) => file.canonicalize().ok(),
        _ => None,
    };
    let secrets: Vec<_> = local.references.iter().filter_map(secret).collect();
    let allowed = pushed.references.iter().filter(|reference| {
        let Reference::Read(file) = reference else { return false };
        local.admin.push_directories.iter().any(|directory| is_inside(file, directory))
            && !file.canonicalize().is_ok_and(|file| secrets.contains(&file))
    });
    local.references.extend(allowed.cloned());
    pushed.stays_within(&local)?;

    let unset = Config::default();
    let ignored = [
        ("admin", pushed.admin != unset.admin && pushed.admin != local.admin),
        ("shards", pushed.shards != unset.shards && pushed.shards != local.shards),
        ("runtime", pushed.runtime != unset.runtime && pushed.runtime != local.runtime),
        ("watch", pushed.watch != unset.watch && pushed.watch != local.watch),
    ];
    for (key, _) in ignored.into_iter().filter(|(_, differs)| *differs) {
        let message = format!("`{key}` is ignored in a pushed configuration");
        notes.push(Problem::new(KeyPath::new(key), message).help("set it in the local file"));
    }
    let Config { admin, shards, runtime, watch, .. } = local;
    Ok(Config { admin, shards, runtime, watch, ..pushed })
}

fn is_inside(file: &Path, directory: &Path) -> bool {
    file.strip_prefix(directory)
        .is_ok_and(|rest| rest.components().all(|part| matches!(part, Component::Normal(_))))
}

/// Finding a warning's line means parsing the file again.
const WARNINGS_SHOWN: usize = 10;
