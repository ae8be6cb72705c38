//! What carries out a decision.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{
    CommandLine, DomainName, Period, Reference, ServiceName, Toggle, note_kubernetes,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Driver {
    /// The count is only published.
    Advise,
    Process(Process),
    Kubernetes(Workload),
    Command(Commands),
}

impl Driver {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Advise => "none",
            Self::Process(_) => "process",
            Self::Kubernetes(_) => "kubernetes",
            Self::Command(_) => "command",
        }
    }
}

/// Runs the instances as processes on this machine.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `command`")]
pub struct Process {
    /// `{port}` becomes the port to listen on, which is also in the variable `PORT`.
    pub command: CommandLine,
    /// More environment variables. Their values may hold `{port}`.
    #[serde(default)]
    pub env: Environment,
    /// An instance that is not ready after this long is replaced.
    #[serde(default = "seconds::<300>")]
    pub start_timeout: Period,
    /// The time from `SIGTERM` to `SIGKILL`.
    #[serde(default = "seconds::<10>")]
    pub stop_timeout: Period,
    /// Replaces an instance that has stopped answering. On by default.
    #[serde(default = "Toggle::<Liveness>::on")]
    pub liveness: Toggle<Liveness>,
}

impl Process {
    pub const PORT: &str = "{port}";

    pub fn mentions_port(&self) -> bool {
        let mut words = self.command.arguments.iter().chain(self.env.0.values());
        words.any(|word| word.contains(Self::PORT))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct Environment(pub BTreeMap<String, String>);

impl TryFrom<BTreeMap<String, String>> for Environment {
    type Error = String;

    fn try_from(variables: BTreeMap<String, String>) -> Result<Self, String> {
        for (name, value) in &variables {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                return Err(format!("{name:?} cannot be set as an environment variable"));
            }
            // A variable can change what a command does as much as an argument can.
            Reference::Other(format!("run a command with {name}={value:?}")).note();
        }
        Ok(Self(variables))
    }
}

/// Tells a hung instance from one that is merely not ready.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Liveness {
    /// A path that must answer with success. Default: any answer to the readiness check will do.
    pub path: Option<String>,
    pub interval: Period,
    pub timeout: Period,
    /// Failures in a row after which the instance is replaced.
    pub failures: NonZeroU32,
}

impl Default for Liveness {
    fn default() -> Self {
        let failures = const { NonZeroU32::new(3).unwrap() };
        Self { path: None, interval: seconds::<10>(), timeout: seconds::<5>(), failures }
    }
}

/// Sets the replicas of a Kubernetes Deployment or StatefulSet.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "WorkloadTable")]
#[schemars(with = "WorkloadTable")]
pub struct Workload {
    pub kind: WorkloadKind,
    pub name: String,
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
}

impl TryFrom<WorkloadTable> for Workload {
    type Error = String;

    fn try_from(table: WorkloadTable) -> Result<Self, String> {
        let (kind, DomainName(name)) = match (table.deployment, table.stateful_set) {
            (Some(name), None) => (WorkloadKind::Deployment, name),
            (None, Some(name)) => (WorkloadKind::StatefulSet, name),
            _ => return Err("give exactly one of `deployment` and `stateful_set`".into()),
        };
        let namespace = table.namespace.map(|ServiceName(namespace)| namespace);
        let place = namespace.as_deref().unwrap_or("its own namespace");
        note_kubernetes();
        Reference::Other(format!("scale the {kind:?} {name} in {place}")).note();
        Ok(Self { kind, name, namespace })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `deployment`")]
struct WorkloadTable {
    deployment: Option<DomainName>,
    stateful_set: Option<DomainName>,
    /// Default: shardgate's own.
    namespace: Option<ServiceName>,
}

/// Scales by running a program, such as a cloud's command-line tool.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `scale` command")]
pub struct Commands {
    /// Sets the count, which replaces `{desired}` and is in the variable `SHARDGATE_DESIRED`.
    pub scale: CommandLine,
    /// Prints the count that is ordered now, and after it, if it can, the number that are ready.
    /// Default: the count last set, and at first the number of backends.
    pub count: Option<CommandLine>,
    /// A command that takes longer is killed, and tried again.
    #[serde(default = "seconds::<60>")]
    pub timeout: Period,
}

fn seconds<const SECONDS: u64>() -> Period {
    Period::from_secs(SECONDS)
}
