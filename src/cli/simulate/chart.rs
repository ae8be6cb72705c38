//! The SVG chart: one panel for each rule, all on one scale.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::report::{lapse, spans};
use crate::autoscale::Fleet;
use crate::autoscale::simulation::{Outcome, Simulation};
use crate::autoscale::trace::Trace;

pub(super) fn draw(simulation: &Simulation, trace: &Trace, outcomes: &[Outcome]) -> Result<String> {
    let (unit, per_unit) = match trace.seconds() {
        0..=14_400 => ("minutes", 60.0),
        14_401..=259_200 => ("hours", 3600.0),
        _ => ("days", 86_400.0),
    };
    let demand = spans(trace.seconds(), WIDTH.into())
        .map(|span| (span.start, trace.highest(span) / simulation.target.value))
        .collect::<Vec<_>>();
    let peaks = outcomes.iter().map(|outcome| f64::from(outcome.peak));
    let top = peaks.chain(demand.iter().map(|(_, load)| *load)).fold(1.0, f64::max) * 1.05;
    let axes = Axes { unit, per_unit, seconds: trace.seconds(), top, demand };

    let mut svg = String::new();
    {
        let root = SVGBackend::with_string(&mut svg, (WIDTH, HEIGHT)).into_drawing_area();
        root.fill(&WHITE)?;
        let (legend, panels) = root.split_vertically(40);
        draw_legend(&legend)?;
        for (panel, outcome) in panels.split_evenly((outcomes.len(), 1)).iter().zip(outcomes) {
            axes.draw_panel(panel, outcome)?;
        }
        root.present()?;
    }
    Ok(svg)
}

struct Axes {
    unit: &'static str,
    per_unit: f64,
    seconds: u64,
    top: f64,
    /// The load, in instances at their target.
    demand: Vec<(u64, f64)>,
}

impl Axes {
    fn draw_panel(&self, panel: &Area, outcome: &Outcome) -> Result<()> {
        let title = format!(
            "{}: {:.1} instance-hours, {} under capacity, overshoot {}",
            outcome.rule,
            outcome.instance_hours,
            lapse(outcome.seconds_under_capacity),
            outcome.overshoot,
        );
        let mut chart = ChartBuilder::on(panel)
            .caption(title, (FONT, 20))
            .margin_left(10)
            .margin_right(24)
            .margin_bottom(8)
            .x_label_area_size(40)
            .y_label_area_size(64)
            .build_cartesian_2d(0.0..self.x(self.seconds), 0.0..self.top)?;
        let plain = |value: &f64| crate::autoscale::Figure(*value).to_string();
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .label_style((FONT, 15))
            .x_label_formatter(&plain)
            .y_label_formatter(&plain)
            .y_labels(6)
            .x_desc(self.unit)
            .y_desc("instances")
            .draw()?;

        let course = |count: fn(&Fleet) -> u32| {
            self.stairs(outcome.course.iter().map(|(at, fleet)| (*at, f64::from(count(fleet)))))
        };
        chart.draw_series(AreaSeries::new(course(|fleet| fleet.ready), 0.0, READY))?;
        let short = spans(self.seconds, WIDTH.into()).filter(|span| outcome.falls_short(span));
        chart.draw_series(short.map(|span| {
            let ready = f64::from(outcome.fleet_at(span.start).ready);
            let index = self.demand.partition_point(|(at, _)| *at < span.start);
            let corners =
                [(self.x(span.start), ready), (self.x(span.end), self.demand[index].1.max(ready))];
            Rectangle::new(corners, SHORT.filled())
        }))?;
        chart
            .draw_series(LineSeries::new(course(|fleet| fleet.ordered), ORDERED.stroke_width(2)))?;
        chart.draw_series(LineSeries::new(self.stairs(self.demand.iter().copied()), LOAD))?;
        Ok(())
    }

    /// Each value holds until the next, and the last until the end.
    fn stairs(&self, values: impl Iterator<Item = (u64, f64)>) -> Vec<(f64, f64)> {
        let mut points: Vec<(f64, f64)> = Vec::new();
        for (second, value) in values.chain([(self.seconds, 0.0)]) {
            points.extend(points.last().map(|&(_, held)| (self.x(second), held)));
            points.push((self.x(second), value));
        }
        points.pop();
        points
    }

    fn x(&self, second: u64) -> f64 {
        second as f64 / self.per_unit
    }
}

fn draw_legend(area: &Area) -> Result<()> {
    let entries = [
        ("load / target", LOAD),
        ("ordered", ORDERED),
        ("ready", READY),
        ("under capacity", SHORT),
    ];
    for (left, (label, colour)) in (74..).step_by(170).zip(entries) {
        area.draw(&Rectangle::new([(left, 14), (left + 22, 26)], colour.filled()))?;
        area.draw(&Text::new(label, (left + 30, 14), (FONT, 17)))?;
    }
    Ok(())
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: u32 = 1000;
const HEIGHT: u32 = 820;
const FONT: &str = "sans-serif";
const LOAD: RGBColor = RGBColor(30, 30, 30);
const ORDERED: RGBColor = RGBColor(0, 98, 178);
const READY: RGBColor = RGBColor(198, 222, 242);
const SHORT: RGBColor = RGBColor(240, 130, 90);
