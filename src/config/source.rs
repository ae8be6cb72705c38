//! The one loader, for a file, for flags and for pushed text.

use std::path::{Path, PathBuf};

use annotate_snippets::Level;
use serde::{Deserialize, Deserializer};

use super::{Config, KeyPath, Problem, Reference, diagnostic};

/// The text of a configuration and where it came from. Keep it, to render later problems.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
pub struct Source {
    /// The file's name as the user gave it, or what stands for one in messages.
    pub name: String,
    pub text: String,
    pub format: Format,
    /// What paths are relative to.
    pub directory: PathBuf,
}

impl Source {
    pub fn new(name: &str, text: &str, format: Format, directory: impl Into<PathBuf>) -> Self {
        let text = text.trim_start_matches('\u{feff}').into();
        Self { name: name.into(), text, format, directory: directory.into() }
    }

    /// Reads a file: JSON if its name ends in `.json`, otherwise TOML. Links are not resolved, so
    /// paths beside a Kubernetes ConfigMap's file stay valid when its target is swapped.
    pub fn read(path: &Path) -> Result<Self, Problem> {
        let name = path.display().to_string();
        let fail = |cause| Problem::new(KeyPath::default(), format!("cannot read {name}: {cause}"));
        let absolute = std::path::absolute(path).map_err(|error| fail(error.to_string()))?;
        let bytes = std::fs::read(path).map_err(|error| fail(error.to_string()))?;
        let text = utf8(&bytes).map_err(|cause| fail(cause).help("save it as UTF-8"))?;
        let is_json = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        let format = if is_json { Format::Json } else { Format::Toml };
        Ok(Self::new(&name, text, format, absolute.parent().unwrap_or(&absolute)))
    }

    /// The file that `--listen` and `--to` stand for. Its cluster is `default`.
    pub fn from_flags(
        listen: &[String],
        to: &[String],
        admin: Option<&str>,
        shards: Option<usize>,
    ) -> Self {
        let mut text = shards.map(|shards| format!("shards = {shards}\n")).unwrap_or_default();
        if let Some(admin) = admin {
            text += &format!("admin.address = {}\n", toml::Value::from(admin));
        }
        text += &format!(
            "[[listeners]]\naddress = {}\n[[routes]]\ncluster = \"default\"\n\
             [clusters.default]\nbackends = {}\n",
            toml::Value::from(listen.to_vec()),
            toml::Value::from(to.to_vec()),
        );
        Self::new("command line", &text, Format::Toml, ".")
    }

    /// Parses and cross-checks. Opens no file and reads no variable.
    pub fn parse(&self) -> Result<Config, Problem> {
        let (config, references) = Reference::collect(&self.directory, || match self.format {
            Format::Toml => self.parse_toml(),
            Format::Json => self.parse_json(),
        });
        let mut config = Config { references, ..config? };
        config.name_the_unnamed();
        config.check()?;
        config.note_recipients();
        Ok(config)
    }

    /// The problem with its file, line and excerpt, starting with `error:`.
    pub fn render(&self, problem: &Problem) -> String {
        diagnostic::render(self, problem, Level::ERROR)
    }

    /// Without the leading `error: `, like every other error's text.
    pub fn explain(&self, problem: &Problem) -> String {
        self.render(problem).trim_start_matches("error: ").trim_end().into()
    }

    /// As [`Self::render`], starting with `warning:`.
    pub fn render_warning(&self, problem: &Problem) -> String {
        diagnostic::render(self, problem, Level::WARNING)
    }

    fn parse_toml(&self) -> Result<Config, Problem> {
        let document = toml::Deserializer::parse(&self.text).map_err(|error| {
            diagnostic::from_syntax(&self.text, error.span().unwrap_or_default(), error.message())
        })?;
        deserialize(document, |error| error.message().into())
    }

    fn parse_json(&self) -> Result<Config, Problem> {
        let message = |error: &serde_json::Error| {
            let position = format!(" at line {} column {}", error.line(), error.column());
            error.to_string().trim_end_matches(&position).to_owned()
        };
        serde_json::from_str::<serde::de::IgnoredAny>(&self.text).map_err(|error| {
            let lines = self.text.split_inclusive('\n').take(error.line().saturating_sub(1));
            let at = lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
            diagnostic::from_syntax(&self.text, at..at, &message(&error))
        })?;
        deserialize(&mut serde_json::Deserializer::from_str(&self.text), message)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
pub enum Format {
    Toml,
    Json,
}

fn deserialize<'de, D: Deserializer<'de>>(
    document: D,
    message: impl Fn(&D::Error) -> String,
) -> Result<Config, Problem> {
    serde_path_to_error::deserialize(document)
        .map_err(|error| diagnostic::from_serde(error.path(), &message(error.inner())))
}

fn utf8(bytes: &[u8]) -> Result<&str, String> {
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") || bytes.contains(&0) {
        return Err("it is UTF-16, or not text at all".into());
    }
    str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
        format!("line {line} is not UTF-8")
    })
}
