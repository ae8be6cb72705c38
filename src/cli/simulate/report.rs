//! The outcome of a simulation, for a terminal or a script.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};

use crate::autoscale::simulation::{Outcome, Simulation};
use crate::autoscale::trace::Trace;
use crate::autoscale::{Figure, Lapse};
use crate::time::Time;

pub(super) struct Report {
    pub(super) simulation: Simulation,
    pub(super) trace: Trace,
    pub(super) outcomes: [Outcome; 3],
    pub(super) notes: Vec<String>,
    pub(super) decisions: bool,
}

impl Report {
    pub(super) fn json(&self) -> Value {
        let Self { simulation, trace, .. } = self;
        let mut report = json!({
            "trace": {
                "start": trace.is_dated().then(|| trace.start()),
                "seconds": trace.seconds(),
                "samples": trace.samples(),
                "gaps": trace.gaps(),
                "peak": trace.highest(0..trace.seconds()),
            },
            "target": simulation.target.value,
            "capacity": simulation.capacity,
            "lag_seconds": simulation.lag.as_secs_f64(),
            "rules": self.outcomes,
            "notes": self.notes,
        });
        if self.decisions {
            let entry = |(second, message)| json!({ "second": second, "message": message });
            report["decisions"] = self.events().map(entry).collect();
        }
        report
    }

    fn events(&self) -> impl Iterator<Item = (u64, &str)> {
        let events = self.outcomes[0].events.iter();
        events.map(|(at, event)| ((*at - Time::ZERO).as_secs(), event.message.as_str()))
    }

    fn write_heading(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { simulation, trace, .. } = self;
        write!(f, "Load:   {} of {}", lapse(trace.seconds()), simulation.target.metric)?;
        if trace.is_dated() {
            write!(f, " from {}", trace.start())?;
        }
        write!(
            f,
            ", peak {}, {} samples",
            Figure(trace.highest(0..trace.seconds())),
            trace.samples()
        )?;
        if trace.gaps() > 0 {
            write!(f, " ({} with no value)", trace.gaps())?;
        }
        writeln!(
            f,
            "\nFleet:  {} to {} instances, target {} and capacity {} each, lag {}",
            simulation.settings.min,
            simulation.settings.max,
            Figure(simulation.target.value),
            Figure(simulation.capacity),
            Lapse(simulation.lag),
        )?;
        self.notes.iter().try_for_each(|note| writeln!(f, "Note:   {note}"))
    }

    fn write_table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\nRule       Instance-hours  Under capacity  Overshoot   Peak  Changes")?;
        for outcome in &self.outcomes {
            let Outcome { rule, instance_hours, overshoot, peak, changes, .. } = outcome;
            let under = lapse(outcome.seconds_under_capacity).to_string();
            writeln!(
                f,
                "{rule:<10} {instance_hours:>14.1} {under:>15} {overshoot:>10} {peak:>6} {changes:>8}"
            )?;
        }
        Ok(())
    }

    /// A small chart for each rule, all on one scale.
    fn write_charts(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spans: Vec<_> = spans(self.trace.seconds(), COLUMNS).collect();
        let needed: Vec<_> = spans
            .iter()
            .map(|span| self.simulation.needed(self.trace.highest(span.clone())))
            .collect();
        let top = self
            .outcomes
            .iter()
            .map(|outcome| outcome.peak)
            .chain(needed.clone())
            .fold(1, u32::max);
        writeln!(
            f,
            "\nInstances needed, and ordered by each rule (0 to {top}); ! is under capacity"
        )?;
        write_bars(f, "needed", &needed, top)?;
        for outcome in &self.outcomes {
            let ordered: Vec<_> =
                spans.iter().map(|span| outcome.fleet_at(span.end - 1).ordered).collect();
            write_bars(f, outcome.rule, &ordered, top)?;
            let marks = spans.iter().map(|span| if outcome.falls_short(span) { '!' } else { ' ' });
            writeln!(f, "{}", format!("{:10} {}", "", marks.collect::<String>()).trim_end())?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_heading(f)?;
        self.write_table(f)?;
        self.write_charts(f)?;
        if self.decisions {
            for (second, message) in self.events() {
                writeln!(f, "{:>14}  {message}", lapse(second).to_string())?;
            }
        }
        Ok(())
    }
}

/// At most `count` stretches of about equal length, none of them empty.
pub(super) fn spans(seconds: u64, count: u64) -> impl Iterator<Item = Range<u64>> {
    let count = count.min(seconds);
    (0..count).map(move |index| seconds * index / count..seconds * (index + 1) / count)
}

pub(super) fn lapse(seconds: u64) -> Lapse {
    Lapse(Duration::from_secs(seconds))
}

fn write_bars(f: &mut fmt::Formatter<'_>, label: &str, counts: &[u32], top: u32) -> fmt::Result {
    for row in (0..ROWS).rev() {
        let bar = |&count: &u32| {
            let eighths = (u64::from(count) * ROWS * 8).div_ceil(u64::from(top));
            BLOCKS[eighths.saturating_sub(row * 8).min(8) as usize]
        };
        let line = format!(
            "{:10} {}",
            if row == 0 { label } else { "" },
            counts.iter().map(bar).collect::<String>()
        );
        writeln!(f, "{}", line.trim_end())?;
    }
    Ok(())
}

const COLUMNS: u64 = 66;
const ROWS: u64 = 3;
const BLOCKS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
