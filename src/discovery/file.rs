//! Prometheus's file_sd format, in JSON or YAML.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::feed::Answer;
use super::follower::Reporter;
use super::target::Target;
use crate::config::{BackendAddress, HEAVIEST, InputFile};
use crate::control::blocking;

/// Reads the file over and over, which follows an edit in place, a rename, a swap of symbolic
/// links and a network file system alike.
pub(super) async fn follow(path: InputFile, labels: BTreeMap<String, String>, out: Reporter) {
    let mut reader = Reader { path, labels, last: None };
    loop {
        let answer;
        (answer, reader) = blocking(move || (reader.look(), reader)).await;
        if let Some(answer) = answer {
            out.listed(answer.map_or_else(Answer::Failed, Answer::Found)).await;
        }
        tokio::time::sleep(POLL).await;
    }
}

/// The targets of the groups that have all of `labels`.
pub(super) fn read(path: &Path, labels: &BTreeMap<String, String>) -> Listing {
    parse_file(path, &read_text(path), labels)
}

type Listing = Result<Vec<Target>, String>;

struct Reader {
    path: InputFile,
    labels: BTreeMap<String, String>,
    last: Option<(Result<String, String>, Listing)>,
}

impl Reader {
    /// `None` while the file is being written: half of a YAML file can be valid.
    fn look(&mut self) -> Option<Listing> {
        let text = read_text(&self.path);
        if let Some((_, listing)) = self.last.as_ref().filter(|(last, _)| *last == text) {
            return Some(listing.clone());
        }
        let listing = parse_file(&self.path, &text, &self.labels);
        if self.last.is_some() {
            std::thread::sleep(SETTLE);
            if read(&self.path, &self.labels) != listing {
                return None;
            }
        }
        self.last = Some((text, listing.clone()));
        Some(listing)
    }
}

fn read_text(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    let read =
        File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_string(&mut text));
    match read {
        Ok(length) if length as u64 > LARGEST_FILE => {
            Err(format!("the file is larger than {} MiB", LARGEST_FILE >> 20))
        }
        Ok(_) => Ok(text),
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            Err("the file is not UTF-8; save it in that encoding".into())
        }
        Err(error) => Err(error.to_string()),
    }
}

fn parse_file(
    path: &Path,
    text: &Result<String, String>,
    labels: &BTreeMap<String, String>,
) -> Listing {
    let ends_in =
        |end| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(end));
    let text = text.as_deref().map_err(String::clone);
    text.and_then(|text| parse(text, ends_in("yaml") || ends_in("yml"), labels))
        .map_err(|error| format!("{}: {error}", path.display()))
}

fn parse(text: &str, is_yaml: bool, wanted: &BTreeMap<String, String>) -> Listing {
    let text = text.trim_start_matches('\u{feff}');
    let groups: Option<Vec<Group>> = if text.trim().is_empty() {
        None
    } else if is_yaml {
        serde_saphyr::from_str(text).map_err(|error| {
            let message = error.to_string();
            let cause = message.lines().next().unwrap_or_default().trim_start_matches("error: ");
            format!("not a YAML list of target groups: {cause}")
        })?
    } else {
        serde_json::from_str(text).map_err(|error| {
            let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
            let near: String =
                line.chars().skip(error.column().saturating_sub(20)).take(40).collect();
            format!("not a JSON list of target groups: {error}, near {near:?}")
        })?
    };
    let groups = groups.ok_or("the file is empty; to remove every backend, write []")?;
    let mut targets = Vec::new();
    for group in groups {
        if wanted.iter().all(|(name, value)| group.label(name).as_ref() == Some(value)) {
            let weight = group.weight()?;
            for text in group.targets.iter().flatten() {
                targets.push(Target { weight, ..Target::new(address(text.trim())?) });
            }
        }
    }
    Ok(targets)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a group such as {\"targets\": [\"10.0.0.1:8080\"]}")]
struct Group {
    targets: Option<Vec<String>>,
    labels: Option<BTreeMap<String, Value>>,
}

impl Group {
    fn label(&self, name: &str) -> Option<String> {
        let value = self.labels.as_ref()?.get(name).filter(|value| !value.is_null())?;
        Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    fn weight(&self) -> Result<u32, String> {
        let Some(text) = self.label("weight") else { return Ok(1) };
        let weight = text.trim().parse().ok().filter(|weight| (0..=HEAVIEST).contains(weight));
        weight.ok_or_else(|| format!("the weight {text:?} is not a whole number up to {HEAVIEST}"))
    }
}

/// Whoever writes the file may not name the machine's Unix sockets, which the configuration guards.
fn address(text: &str) -> Result<BackendAddress, String> {
    if text.starts_with("unix:") {
        return Err(format!("{text:?} is a Unix socket; list those in `backends`"));
    }
    text.parse()
}

const LARGEST_FILE: u64 = 16 << 20;
const SETTLE: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_millis(500);

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str, is_yaml: bool, labels: &[(&str, &str)]) -> Result<String, String> {
        let labels = labels.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let targets = parse(text, is_yaml, &labels)?;
        Ok(targets.iter().map(|target| format!("{}*{} ", target.address, target.weight)).collect())
    }

    const JSON: &str = r#"[
        {"targets": ["192.0.2.1:80", " App.Test:81 "], "labels": {"zone": "a", "weight": "3"}},
        {"targets": ["[2001:db8::1]:80"], "labels": {"zone": 2}},
        {"targets": null, "labels": null}
    ]"#;
    const YAML: &str = "# workers\n- targets:\n  - 192.0.2.1:80\n  - App.Test:81\n  \
        labels: {zone: a, weight: 3}\n\n- targets: ['[2001:db8::1]:80']\n";

    #[test]
    fn files_read_alike_however_they_were_saved() {
        for (text, is_yaml) in [(JSON, false), (JSON, true), (YAML, true)] {
            let from_windows = format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"));
            for text in [text, &from_windows] {
                let expected = "192.0.2.1:80*3 app.test:81*3 [2001:db8::1]:80*1 ";
                assert_eq!(shown(text, is_yaml, &[]).unwrap(), expected);
            }
        }
    }

    #[test]
    fn labels_choose_groups() {
        assert_eq!(shown(JSON, false, &[("zone", "2")]).unwrap(), "[2001:db8::1]:80*1 ");
        assert_eq!(shown(JSON, false, &[("zone", "2"), ("weight", "3")]).unwrap(), "");
    }

    #[test]
    fn only_an_explicit_empty_list_removes_every_backend() {
        for is_yaml in [false, true] {
            assert_eq!(shown("[]", is_yaml, &[]).unwrap(), "");
            for text in ["", " \n", "null", "# nothing yet\n"] {
                assert!(shown(text, is_yaml, &[]).is_err(), "{text:?}");
            }
        }
    }

    #[test]
    fn mistakes_name_their_cause() {
        for (text, cause) in [
            (r#"[{"target": ["a:1"]}]"#, "unknown field `target`"),
            (r#"["a:1"]"#, "a group such as"),
            (r#"[{"targets": ["a"]}]"#, "needs a host and a port"),
            (r#"[{"targets": ["http://a:1"]}]"#, "is a URL"),
            (r#"[{"targets": ["unix:/a"]}]"#, "Unix socket"),
            (r#"[{"targets": ["a:1"], "labels": {"weight": "1.5"}}]"#, "whole number"),
            ("[{\"targets\":\n [\"a:1\"", "line 2"),
            ("// workers\n[]", "line 1 column 1, near \"// workers\""),
        ] {
            let error = shown(text, false, &[]).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
