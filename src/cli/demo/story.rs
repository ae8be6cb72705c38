//! The day in words and tables. All but each act's first line is from events and measurements.

use std::collections::{BTreeSet, HashSet};
use std::mem;

use console::{measure_text_width, style};

use crate::cli::table::{first_line, latency, table};
use crate::cli::view::{Tone, View, paragraphs};
use crate::demo::{ACTS, Counts, News, Outcome};
use crate::event::Event;
use crate::http::Criticality;

#[derive(Default)]
pub struct Story {
    lines: Vec<String>,
    /// Where the current act's lines begin.
    act_start: usize,
    /// The kinds of event that the current act has had. The dashboard shows the repeats.
    kinds: HashSet<String>,
    outcomes: Vec<Outcome>,
}

impl Story {
    /// Returns the lines that the news adds.
    pub fn hear(&mut self, news: News) -> &[String] {
        let known = self.lines.len();
        let line = match news {
            News::Began(act) => {
                self.kinds.clear();
                self.lines.push(String::new());
                self.act_start = self.lines.len();
                let heading = format!("{}/{} {}:", self.outcomes.len() + 1, ACTS.len(), act.name);
                Some(format!("{} {}", style(heading).cyan().bold(), style(act.happens).bold()))
            }
            News::Event(entry) => self.deed(&entry.event),
            News::Ended(outcome) => {
                let line = format!("  {} {}", style("clients:  ").green(), result(&outcome));
                self.outcomes.push(*outcome);
                Some(line)
            }
        };
        self.lines.extend(line);
        &self.lines[known..]
    }

    pub fn lines(&self) -> &[String] {
        &self.lines
    }

    /// The latest lines, the current act's first among them, filled up to `height` so that what is
    /// below them stays put.
    pub fn latest(&self, height: usize, width: usize) -> String {
        let (earlier, act) = self.lines.split_at(self.act_start);
        let (heading, deeds) = act.split_at(act.len().min(1));
        let [mut lines, heading, deeds]: [Vec<_>; 3] = [earlier, heading, deeds]
            .map(|lines| lines.iter().flat_map(|line| wrap(line, width)).collect());
        let skipped = (heading.len() + deeds.len()).saturating_sub(height);
        lines.extend(heading.into_iter().chain(deeds.into_iter().skip(skipped)));
        lines.drain(..lines.len().saturating_sub(height));
        lines.resize(height, String::new());
        lines.join("\n")
    }

    pub fn summary(&self, totals: &View) -> String {
        if self.outcomes.is_empty() {
            return "The demo ended before it had measured anything.".into();
        }
        let titled = |title: &str, table: String| format!("{}\n{table}", style(title).bold());
        paragraphs([
            titled("What the clients saw; latency is of the requests served", self.phases()),
            titled("Requests served, by criticality", self.criticalities()),
            titled("Each backend's share of the requests served", self.shares()),
            titled("Each shard's latency, over the whole day", totals.shards(usize::MAX)),
        ])
    }

    fn deed(&mut self, event: &Event) -> Option<String> {
        let is_repeated = !self.kinds.insert(event.kind.clone()) && event.kind != "scale_out";
        if is_repeated || event.kind == "backend_added" {
            return None;
        }
        let subject = match &event.backend {
            Some(name) => format!("{name}: "),
            None if event.kind.starts_with("scale_") => "autoscaler: ".into(),
            None => String::new(),
        };
        let text = Tone::from(event.severity).line(&(subject + first_line(&event.message)));
        Some(format!("  {} {text}", style("shardgate:").dim()))
    }

    fn phases(&self) -> String {
        let row = |Outcome { act, length, tally, retries }: &Outcome| {
            let (all, at) = (tally.all, tally.latency.percentiles());
            let counts = [all.sent(), all.served, all.shed, all.failed, *retries];
            let cells = [act.name.into(), format!("{:.1} s", length.as_secs_f64())].into_iter();
            let cells = cells.chain(counts.map(|count| count.to_string()));
            cells.chain([at.p50, at.p99].map(latency)).collect()
        };
        let headings = [
            "PHASE", ">LENGTH", ">SENT", ">SERVED", ">SHED", ">FAILED", ">RETRIES", ">p50", ">p99",
        ];
        table(&headings, self.outcomes.iter().map(row))
    }

    fn criticalities(&self) -> String {
        self.by_phase(
            "CRITICALITY",
            Criticality::ALL,
            |level| level.as_str(),
            |&level, outcome| served(outcome.tally.by_criticality[level as usize]),
        )
    }

    fn shares(&self) -> String {
        let names = self.outcomes.iter().flat_map(|outcome| outcome.tally.served_by.keys());
        // The shorter first, so that app-10 follows app-9.
        let names: BTreeSet<_> = names.map(|name| (name.len(), name.as_str())).collect();
        self.by_phase("BACKEND", names, |name| name.1, |name, outcome| share(outcome, name.1))
    }

    fn by_phase<T>(
        &self,
        heading: &str,
        rows: impl IntoIterator<Item = T>,
        name: impl Fn(&T) -> &str,
        cell: impl Fn(&T, &Outcome) -> String,
    ) -> String {
        let phases = self.outcomes.iter().map(|it| format!(">{}", it.act.name.to_uppercase()));
        let phases: Vec<_> = phases.collect();
        let headings: Vec<_> = [heading].into_iter().chain(phases.iter().map(|it| &**it)).collect();
        let row = |row: T| {
            let cells = self.outcomes.iter().map(|outcome| cell(&row, outcome));
            [name(&row).to_owned()].into_iter().chain(cells).collect()
        };
        table(&headings, rows.into_iter().map(row))
    }
}

/// Breaks at spaces, and indents the rest to under the text of a deed.
fn wrap(line: &str, width: usize) -> Vec<String> {
    let (mut lines, mut current) = (Vec::new(), String::new());
    for word in line.split_inclusive(' ') {
        if measure_text_width(&current) + measure_text_width(word.trim_end()) > width {
            lines.push(mem::replace(&mut current, " ".repeat(INDENT)).trim_end().into());
        }
        current += word;
    }
    lines.push(current);
    lines
}

fn result(outcome: &Outcome) -> String {
    let (tally, all) = (&outcome.tally, outcome.tally.all);
    let mut parts = vec![match all.shed {
        0 => format!("{} of {} served", all.served, all.sent()),
        _ => {
            let levels = Criticality::ALL.into_iter().zip(tally.by_criticality);
            let levels = levels.map(|(level, it)| format!("{} {}", level.as_str(), served(it)));
            format!("served {}", levels.collect::<Vec<_>>().join(", "))
        }
    }];
    parts.extend((all.failed > 0).then(|| format!("{} FAILED", all.failed)));
    parts.push(format!("p99 {}", latency(tally.latency.percentiles().p99)));
    parts.extend((outcome.retries > 0).then(|| format!("{} retried", outcome.retries)));
    parts.extend(outcome.act.victim().map(|name| format!("{} by {name}", share(outcome, name))));
    parts.join("; ")
}

fn served(counts: Counts) -> String {
    percent(counts.served, counts.sent())
}

fn share(Outcome { tally, .. }: &Outcome, backend: &str) -> String {
    percent(tally.served_by.get(backend).copied().unwrap_or(0), tally.all.served)
}

/// Rounding never makes it all or nothing.
fn percent(part: u64, whole: u64) -> String {
    match part {
        0 => "0%".into(),
        _ if part == whole => "100%".into(),
        _ => format!("{:.1}%", (100.0 * part as f64 / whole as f64).clamp(0.1, 99.9)),
    }
}

const INDENT: usize = "  shardgate: ".len();

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_screen_keeps_the_whole_heading_and_the_latest_deed() {
        let lines = ["before", "what happens in this act", "one", "two"].map(Into::into).into();
        let story = Story { lines, act_start: 1, ..Story::default() };
        assert_eq!(story.latest(3, 20), "what happens in this\n             act\ntwo");
        assert_eq!(story.latest(5, 80), "before\nwhat happens in this act\none\ntwo\n");
    }

    #[test]
    fn only_all_is_a_hundred_percent() {
        let shown = [0, 1, 2_500, 9_999, 10_000].map(|part| percent(part, 10_000));
        assert_eq!(shown, ["0%", "0.1%", "25.0%", "99.9%", "100%"]);
    }
}
