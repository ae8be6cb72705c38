//! Turns serde's errors into problems, and shows a problem in its file.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use regex::Regex;
use serde_json::value::RawValue;
use toml::de::{DeTable, DeValue};

use super::problem::{Focus, Segment};
use super::{Format, KeyPath, Problem, Source, outline};

/// A parser's complaint, with the likely cause where that is hard to see.
pub(super) fn from_syntax(text: &str, span: Range<usize>, message: &str) -> Problem {
    let (before, after) = text.split_at(text.floor_char_boundary(span.start));
    let line =
        text[before.rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or_default();
    let mut around = before.chars().next_back().into_iter().chain(after.chars().take(1));
    let help = if let Some(odd) = around.find(|c| !c.is_ascii()) {
        let code = u32::from(odd);
        Some(format!("`{odd}` is U+{code:04X}, not a plain quote, space or letter; retype it"))
    } else if line.contains('\r') {
        Some("lines must end in LF or CRLF, not in CR alone".into())
    } else if line.starts_with("```") {
        Some("remove the Markdown fence from around the configuration".into())
    } else if before.ends_with('\\') {
        Some("write a backslash as `\\\\`, or in TOML use 'single quotes'".into())
    } else if line.contains(':') && !line.contains(['=', '"', '[']) {
        Some("this looks like YAML; the file is TOML, with `key = value` lines".into())
    } else {
        None
    };
    Problem { focus: Focus::Bytes(span), help, ..Problem::new(KeyPath::default(), message) }
}

pub(super) fn from_serde(path: &serde_path_to_error::Path, message: &str) -> Problem {
    let key = path.iter().fold(KeyPath::default(), |key, segment| match segment {
        serde_path_to_error::Segment::Seq { index } => key.index(*index),
        serde_path_to_error::Segment::Map { key: name } => key.key(name),
        serde_path_to_error::Segment::Enum { variant } => key.key(variant),
        serde_path_to_error::Segment::Unknown => key,
    });
    // Serde quotes the unknown name and then each valid one in backticks.
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next() {
        Some(name)
            if message.starts_with("unknown")
                && let Some(help) = false_friend(&key, name) =>
        {
            let is_key = message.starts_with("unknown field");
            let (kind, focus) = if is_key { ("key", Focus::Key) } else { ("value", Focus::Value) };
            Problem { focus, ..Problem::unknown(key, kind, name, []).help(help) }
        }
        Some(name) if message.starts_with("unknown field") => {
            let home = outline::home_of(name, &key);
            let problem = Problem::unknown(key, "key", name, quoted);
            let is_slip =
                problem.help.as_ref().is_some_and(|help| help.starts_with("did you mean"));
            let help = match (home, problem.help.clone()) {
                (Some(home), Some(guess)) if is_slip => Some(format!("{guess} {home}")),
                (home, choices) => home.or(choices),
            };
            Problem { focus: Focus::Key, help, ..problem }
        }
        Some(name) if message.starts_with("unknown variant") => {
            Problem::unknown(key, "value", name, quoted)
        }
        Some(name) if message.starts_with("missing field") => {
            Problem::new(key, format!("missing key `{name}`"))
        }
        // A choice among words was given as a number or a table; serde does not list the words.
        _ => match outline::choices_at(&key) {
            choices if choices.is_empty() => {
                let is_misshapen = message.starts_with("invalid type");
                let help = outline::heading_of(&key).filter(|_| is_misshapen);
                let help = help.map(|heading| format!("in TOML, its heading is {heading}"));
                Problem { help, ..Problem::new(key, in_plain_words(message)) }
            }
            choices => Problem::new(key, format!("expected one of `{}`", choices.join("`, `"))),
        },
    }
}

/// Words of other balancers, for which the nearest of ours would mislead.
fn false_friend(key: &KeyPath, word: &str) -> Option<&'static str> {
    let [Segment::Key(section), _, Segment::Key(_)] = &key.0[..] else { return None };
    match (section.as_str(), word) {
        ("clusters", "server" | "servers") => Some("did you mean `backends`?"),
        ("clusters", "https") => Some("for TLS, leave `protocol` out and add `tls = true`"),
        ("listeners", "https") => Some("for TLS, leave `protocol` out and add `tls.certificates`"),
        _ => None,
    }
}

fn in_plain_words(message: &str) -> String {
    let mismatch = (message.strip_prefix("invalid type: "))
        .or_else(|| message.strip_prefix("invalid value: "))
        .and_then(|rest| rest.rsplit_once(", expected "));
    let Some((found, expected)) = mismatch else {
        return message.into();
    };
    let plain = |words| match words {
        "map" | "a map" => "a table",
        "sequence" | "a sequence" => "a list",
        "a boolean" => "true or false",
        "f64" => "a number",
        "i64" => "a whole number",
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number, 0 or more",
        "a nonzero u16" => "a whole number from 1 to 65535",
        "a nonzero u32" => "a whole number from 1 to 4294967295",
        "a nonzero u64" | "a nonzero usize" => "a whole number above 0",
        words if str::starts_with(words, "struct ") => "a table",
        words => words,
    };
    format!("expected {}, found {}", plain(expected), plain(found))
}

pub(super) fn render(source: &Source, problem: &Problem, level: Level<'_>) -> String {
    let key = problem.key.to_string();
    let text = masked(&source.text);
    let mut report = Group::with_title(level.primary_title(&problem.message));
    if let Some(span) = locate(source, problem) {
        let label = Some(key.as_str()).filter(|key| !key.is_empty());
        let mark = AnnotationKind::Primary.span(first_line(&text, span)).label(label);
        report = report.element(Snippet::source(&text).path(&source.name).annotation(mark));
    } else if key.is_empty() {
        report = report.element(Level::NOTE.message(format!("in {}", source.name)));
    } else {
        report = report.element(Level::NOTE.message(format!("at {key} in {}", source.name)));
    }
    let help = problem.help.iter().map(|help| Level::HELP.message(help));
    Renderer::plain().render(&[report.elements(help)])
}

/// Excerpts reach the log and `/status`. This goes by the text, which may not parse, and moves no byte.
fn masked(text: &str) -> String {
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?ix)
            (?: token | password | secret | authorization | api[-_]?key ) (?: ["']?[\ \t]*= | "\s*: ) [\ \t]*
                (?: "(?:"")? ((?:[^"\\\n]|\\.)+) | '(?:'')? ([^'\n]+) | ([^\s,{}\["']+) )
            | url (?: ["']?[\ \t]*= | "\s*: ) [\ \t]* ["']* (?:\w+://)? ([^"\n]*) @"#;
        Regex::new(pattern).expect("the pattern is constant and valid")
    });
    let mut masked = text.to_owned();
    for found in SECRET.captures_iter(text) {
        for value in found.iter().skip(1).flatten() {
            masked.replace_range(value.range(), &"*".repeat(value.len()));
        }
    }
    masked
}

/// The key's place, or that of its nearest ancestor if it was left out.
fn locate(source: &Source, problem: &Problem) -> Option<Range<usize>> {
    match (&problem.focus, source.format) {
        (Focus::Bytes(span), _) => Some(span.clone()),
        (_, Format::Toml) => locate_in_toml(&source.text, problem),
        (_, Format::Json) => locate_in_json(&source.text, &problem.key),
    }
}

fn locate_in_toml(text: &str, problem: &Problem) -> Option<Range<usize>> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let (mut value, mut span) = (&root, None);
    for segment in &problem.key.0 {
        let entry = match (segment, value) {
            (Segment::Key(name), DeValue::Table(table)) => (table.iter())
                .find(|(key, _)| key.get_ref() == name)
                .map(|(key, value)| (key.span(), value)),
            (Segment::Index(index), DeValue::Array(list)) => {
                list.get(*index).map(|value| (value.span(), value))
            }
            // One value where a list may stand.
            (Segment::Index(0), _) => continue,
            _ => None,
        };
        let Some((key_span, next)) = entry else { break };
        let on_key = problem.focus == Focus::Key || next.span().is_empty();
        span = Some(if on_key { key_span } else { next.span() });
        value = next.get_ref();
    }
    span
}

fn locate_in_json(text: &str, key: &KeyPath) -> Option<Range<usize>> {
    let mut found = None;
    for segment in &key.0 {
        let value = found.unwrap_or(text);
        let next = match segment {
            Segment::Key(name) => serde_json::from_str::<HashMap<String, &RawValue>>(value)
                .ok()
                .and_then(|table| table.get(name).copied()),
            Segment::Index(index) => serde_json::from_str::<Vec<&RawValue>>(value)
                .ok()
                .and_then(|list| list.get(*index).copied()),
        };
        match next {
            Some(next) => found = Some(next.get()),
            None if *segment == Segment::Index(0) => {}
            None => break,
        }
    }
    let found = found?;
    let start = found.as_ptr().addr() - text.as_ptr().addr();
    Some(start..start + found.len())
}

/// Keeps the excerpt short, however large the table at fault.
fn first_line(text: &str, span: Range<usize>) -> Range<usize> {
    let start = text.floor_char_boundary(span.start);
    let marked = &text[start..text.floor_char_boundary(span.end).max(start)];
    start..start + marked.lines().next().map_or(0, str::len)
}
