//! Values that reach outside the configuration: files, variables and commands.
//!
//! Each notes itself as it is parsed, so no key can be forgotten when paths are made absolute or a
//! pushed configuration is confined. Serde passes no context, hence the scoped thread-local.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::{Textual, textual};

/// Something on the machine that a configuration makes shardgate use.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reference {
    Read(PathBuf),
    /// Apart from `Read`, or a push could send a private key to a server as its password.
    Secret(PathBuf),
    Write(PathBuf),
    Connect(PathBuf),
    Variable(String),
    Command(Vec<String>),
    /// `way` stands for all else that decides who receives it, and is only compared.
    Send {
        secret: String,
        to: String,
        way: String,
    },
    /// Any other power, as words that complete "may not ...".
    Other(String),
}

impl Reference {
    /// Adds this to the references of the configuration being parsed.
    pub(crate) fn note(self) {
        PARSING.with_borrow_mut(|parsing| parsing.found.insert(self));
    }

    /// Runs `parse` with paths relative to `directory`, and returns what it referred to.
    pub(super) fn collect<T>(directory: &Path, parse: impl FnOnce() -> T) -> (T, BTreeSet<Self>) {
        PARSING.set(Parsing { directory: directory.into(), found: BTreeSet::new() });
        let parsed = parse();
        (parsed, PARSING.take().found)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(path) => write!(f, "read the file {path:?}"),
            Self::Secret(path) => write!(f, "use the file {path:?} as a secret"),
            Self::Write(path) => write!(f, "write the file {path:?}"),
            Self::Connect(path) => write!(f, "connect to the socket {path:?}"),
            Self::Variable(name) => write!(f, "read the environment variable {name:?}"),
            Self::Command(words) => write!(f, "run the command {words:?}"),
            Self::Send { secret, to, .. } => write!(f, "send {secret} to {to}"),
            Self::Other(power) => f.write_str(power),
        }
    }
}

/// A file that shardgate reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InputFile(PathBuf);

impl FromStr for InputFile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        noted_path(text, Reference::Read).map(Self)
    }
}

impl Deref for InputFile {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

textual!(InputFile: "a path, relative to the configuration file");

/// A file that shardgate writes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OutputFile(PathBuf);

impl FromStr for OutputFile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        noted_path(text, Reference::Write).map(Self)
    }
}

impl Deref for OutputFile {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

textual!(OutputFile: "a path, relative to the configuration file");

/// A program and its arguments, run with no shell from the configuration file's directory.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
pub struct CommandLine {
    /// Absolute if it was written with a slash; otherwise a name to look up on `PATH`.
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub directory: PathBuf,
}

impl TryFrom<Vec<String>> for CommandLine {
    type Error = String;

    fn try_from(words: Vec<String>) -> Result<Self, String> {
        let Some((program, arguments)) = words.split_first().filter(|(word, _)| !word.is_empty())
        else {
            return Err("a command needs a program, as in [\"./server\", \"--quiet\"]".into());
        };
        let command = Self {
            program: if program.contains('/') { resolve(program) } else { program.into() },
            arguments: arguments.to_vec(),
            directory: PARSING.with_borrow(|parsing| parsing.directory.clone()),
        };
        Reference::Command(words).note();
        Ok(command)
    }
}

/// A value that is never shown. Parsing reads nothing: [`Secret::reveal`] does.
#[derive(Clone, PartialEq, Eq)]
pub enum Secret {
    Literal(String),
    Variable(String),
    File(InputFile),
}

impl Secret {
    /// The value without surrounding white space, or why there is none.
    pub fn reveal(&self) -> Result<String, String> {
        let value = match self {
            Self::Literal(value) => value.clone(),
            Self::Variable(name) => {
                std::env::var(name).map_err(|_| format!("{self:?} is not set"))?
            }
            Self::File(path) => std::fs::read_to_string(&**path)
                .map_err(|error| format!("cannot read {self:?}: {error}"))?,
        };
        match value.trim_start_matches('\u{feff}').trim() {
            "" => Err(format!("{self:?} is empty")),
            value => Ok(value.into()),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Literal(_) => f.write_str("the secret"),
            Self::Variable(name) => write!(f, "the environment variable {name}"),
            Self::File(path) => write!(f, "the file {}", path.display()),
        }
    }
}

impl FromStr for Secret {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self::Literal(text.into()))
    }
}

impl Textual for Secret {
    const EXPECTED: &str = "a string, { env = \"NAME\" } or { file = \"PATH\" }";

    fn from_table<'de, D: Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
        match SecretTable::deserialize(table)? {
            SecretTable { env: Some(name), file: None } => {
                Reference::Variable(name.clone()).note();
                Ok(Self::Variable(name))
            }
            SecretTable { env: None, file: Some(path) } => {
                let path =
                    noted_path(&path, Reference::Secret).map_err(serde::de::Error::custom)?;
                Ok(Self::File(InputFile(path)))
            }
            _ => Err(serde::de::Error::custom("a secret takes exactly one of `env` and `file`")),
        }
    }
}

textual!(Secret, or SecretTable);

/// Where a secret is kept. It is read at start and at each reload.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SecretTable {
    /// The environment variable that holds it.
    env: Option<String>,
    /// The file that holds it, relative to the configuration file.
    file: Option<String>,
}

pub(super) fn noted_path(text: &str, kind: fn(PathBuf) -> Reference) -> Result<PathBuf, String> {
    if text.is_empty() {
        return Err("this path is empty".into());
    }
    let path = resolve(text);
    kind(path.clone()).note();
    Ok(path)
}

fn resolve(path: &str) -> PathBuf {
    PARSING.with_borrow(|parsing| parsing.directory.join(path).components().collect())
}

#[derive(Default)]
struct Parsing {
    directory: PathBuf,
    found: BTreeSet<Reference>,
}

thread_local! {
    static PARSING: RefCell<Parsing> = RefCell::default();
}
