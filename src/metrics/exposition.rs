//! The Prometheus text format, version 0.0.4.

use std::fmt::Write;

use super::Buckets;

/// A scrape's body, written one whole metric after another.
#[derive(Debug, Default)]
pub struct Exposition {
    text: String,
}

impl Exposition {
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// `name` is without the `shardgate_` prefix, and ends in `_total`.
    pub fn counter<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family(name, "counter", help)
    }

    pub fn gauge<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family(name, "gauge", help)
    }

    pub fn histogram<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family(name, "histogram", help)
    }

    pub fn finish(self) -> String {
        self.text
    }

    fn family<'a>(&'a mut self, name: &'a str, kind: &str, help: &str) -> Family<'a> {
        let _ = writeln!(self.text, "# HELP {PREFIX}{name} {help}.\n# TYPE {PREFIX}{name} {kind}");
        Family { text: &mut self.text, name }
    }
}

/// The series of one metric.
#[derive(Debug)]
pub struct Family<'a> {
    text: &'a mut String,
    name: &'a str,
}

impl Family<'_> {
    pub fn int(&mut self, labels: &[(&str, &str)], value: u64) {
        self.line("", labels, None, itoa::Buffer::new().format(value));
    }

    pub fn float(&mut self, labels: &[(&str, &str)], value: f64) {
        match value {
            f64::INFINITY => self.line("", labels, None, "+Inf"),
            _ => self.line("", labels, None, &value.to_string()),
        }
    }

    /// A histogram's series, in seconds.
    pub fn buckets(&mut self, labels: &[(&str, &str)], buckets: &Buckets) {
        let (mut count, mut digits) = (0, itoa::Buffer::new());
        for (bound, more) in BOUNDS.into_iter().zip(buckets.counts) {
            count += more;
            self.line("_bucket", labels, Some(bound), digits.format(count));
        }
        self.line("_sum", labels, None, &(buckets.sum_us as f64 / 1e6).to_string());
        self.line("_count", labels, None, digits.format(count));
    }

    fn line(&mut self, suffix: &str, labels: &[(&str, &str)], bound: Option<&str>, value: &str) {
        self.text.extend([PREFIX, self.name, suffix]);
        let mut separator = "{";
        for (name, value) in labels.iter().copied().chain(bound.map(|bound| ("le", bound))) {
            self.text.extend([separator, name, "=\""]);
            self.escaped(value);
            separator = "\",";
        }
        self.text.extend([if separator == "{" { " " } else { "\"} " }, value, "\n"]);
    }

    fn escaped(&mut self, value: &str) {
        if !value.bytes().any(|byte| matches!(byte, b'\\' | b'"' | b'\n')) {
            return self.text.push_str(value);
        }
        self.text.push_str(&value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
    }
}

const PREFIX: &str = "shardgate_";

/// [`Buckets::BOUNDS_US`] in seconds.
const BOUNDS: [&str; Buckets::BOUNDS_US.len() + 1] = [
    "0.0001", "0.00025", "0.0005", "0.001", "0.0025", "0.005", "0.01", "0.025", "0.05", "0.1",
    "0.25", "0.5", "1", "2.5", "5", "10", "30", "60", "+Inf",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_values_stay_text() {
        let mut out = Exposition::default();
        let mut family = out.counter("x_total", "Things");
        family.int(&[("a", "q\"\\\n"), ("b", "")], 3);
        family.int(&[], 4);
        let expected = r#"# HELP shardgate_x_total Things.
# TYPE shardgate_x_total counter
shardgate_x_total{a="q\"\\\n",b=""} 3
shardgate_x_total 4
"#;
        assert_eq!(out.finish(), expected);
    }

    #[test]
    fn buckets_are_cumulative_and_in_seconds() {
        for (text, micros) in BOUNDS.into_iter().zip(Buckets::BOUNDS_US) {
            assert_eq!(text.parse::<f64>().unwrap(), micros as f64 / 1e6);
        }
        let (mut out, mut buckets) = (Exposition::default(), Buckets::default());
        buckets.record(100, 1);
        buckets.record(2_000_000, 2);
        out.histogram("x", "Time").buckets(&[], &buckets);
        let text = out.finish();
        for line in ["{le=\"1\"} 1\n", "{le=\"+Inf\"} 3\n", "_sum 4.0001\n", "_count 3\n"] {
            assert!(text.contains(line), "{line} in {text}");
        }
    }
}
