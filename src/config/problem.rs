//! What is wrong with a configuration, and where.

use std::fmt;
use std::ops::Range;

/// A fault at a key. Any stage may raise one; [`super::Source::render`] shows it in the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub key: KeyPath,
    pub message: String,
    pub help: Option<String>,
    pub(super) focus: Focus,
}

impl Problem {
    pub fn new(key: KeyPath, message: impl Into<String>) -> Self {
        Self { key, message: message.into(), help: None, focus: Focus::Value }
    }

    /// Adds the cure.
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// `name` is no `kind` among `known`.
    pub fn unknown<'a>(
        key: KeyPath,
        kind: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let known: Vec<_> = known.into_iter().collect();
        let help = match nearest(name, known.iter().copied()) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None if known.is_empty() => format!("there is no {kind} to choose from"),
            None if known.len() > MOST_LISTED => {
                format!("the choices include `{}`", known[..MOST_LISTED].join("`, `"))
            }
            None => format!("the choices are `{}`", known.join("`, `")),
        };
        Self::new(key, format!("unknown {kind} `{name}`")).help(help)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.key.0.is_empty() {
            write!(f, "{}: ", self.key)?;
        }
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, " ({help})"))
    }
}

impl std::error::Error for Problem {}

/// What to underline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Focus {
    Value,
    Key,
    Bytes(Range<usize>),
}

/// The way to a key, such as `KeyPath::listener(0).key("tls").key("certificates").index(1)`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyPath(pub(super) Vec<Segment>);

impl KeyPath {
    pub fn new(key: &str) -> Self {
        Self::default().key(key)
    }

    pub fn listener(index: usize) -> Self {
        Self::new("listeners").index(index)
    }

    pub fn route(index: usize) -> Self {
        Self::new("routes").index(index)
    }

    pub fn cluster(name: &str) -> Self {
        Self::new("clusters").key(name)
    }

    pub fn key(&self, key: &str) -> Self {
        self.then(Segment::Key(key.into()))
    }

    pub fn index(&self, index: usize) -> Self {
        self.then(Segment::Index(index))
    }

    fn then(&self, segment: Segment) -> Self {
        Self(self.0.iter().cloned().chain([segment]).collect())
    }
}

impl fmt::Display for KeyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(depth, segment)| match segment {
            Segment::Key(key) if depth == 0 => f.write_str(key),
            Segment::Key(key) => write!(f, ".{key}"),
            Segment::Index(index) => write!(f, "[{index}]"),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Segment {
    Key(String),
    Index(usize),
}

/// The candidate that `word` is most likely a slip for, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_ascii_lowercase().replace('-', "_");
    let likeness = |candidate: &str| {
        let candidate = candidate.to_ascii_lowercase();
        let spelling = strsim::normalized_damerau_levenshtein(&word, &candidate);
        let is_part = word.len().min(candidate.len()) >= 3
            && (candidate.contains(&word) || word.contains(&candidate));
        if is_part { 0.5 + spelling / 2.0 } else { spelling }
    };
    candidates
        .into_iter()
        .map(|candidate| (likeness(candidate), candidate))
        .filter(|(likeness, _)| *likeness >= 0.55)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

const MOST_LISTED: usize = 40;
