//! A reader of Prometheus text.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

#[derive(Debug)]
pub struct Metrics {
    pub text: String,
    pub samples: Vec<Sample>,
}

impl Metrics {
    pub fn parse(text: &str) -> Self {
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        Self { text: text.to_owned(), samples: lines.map(Sample::parse).collect() }
    }

    /// The total of the series that have this name and at least these labels; 0 if there is none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.find(name, labels).iter().map(|sample| sample.value).sum()
    }

    pub fn has(&self, name: &str, labels: &[(&str, &str)]) -> bool {
        !self.find(name, labels).is_empty()
    }

    pub fn find(&self, name: &str, labels: &[(&str, &str)]) -> Vec<&Sample> {
        let has_labels = |sample: &&Sample| {
            labels.iter().all(|&(key, value)| sample.labels.get(key).is_some_and(|v| v == value))
        };
        self.samples.iter().filter(|sample| sample.name == name).filter(has_labels).collect()
    }
}

#[derive(Debug)]
pub struct Sample {
    pub name: String,
    /// The values are as written, escapes included.
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Sample {
    fn parse(line: &str) -> Self {
        static LABEL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"([a-zA-Z0-9_]+)="((?:[^"\\]|\\.)*)""#).unwrap());
        let (series, value) = line.rsplit_once(' ').unwrap_or_else(|| panic!("no value: {line}"));
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        let labels = LABEL.captures_iter(labels).map(|label| (label[1].into(), label[2].into()));
        let value = value.parse().unwrap_or_else(|_| panic!("not a number: {line}"));
        Self { name: name.to_owned(), labels: labels.collect(), value }
    }
}
