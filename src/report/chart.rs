//! Scatter plots and line charts, as inline SVG.

use maud::{Markup, html};

const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 250.0;
const LEFT_MARGIN: f64 = 66.0;
const RIGHT_MARGIN: f64 = 16.0;
const TOP_MARGIN: f64 = 10.0;
const BOTTOM_MARGIN: f64 = 38.0;
/// A line with more points than this has no dots on them.
const MAX_DOTS: usize = 11;
/// Okabe and Ito's, which stay apart under colour blindness.
const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#999999"];

#[derive(Clone, Copy)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

pub struct Series {
    pub name: String,
    pub points: Vec<Point>,
}

pub struct Chart<'a> {
    title: &'a str,
    x_label: &'a str,
    y_label: &'a str,
    /// A level that is drawn across it.
    pub baseline: Option<f64>,
}

struct Axis {
    /// Round numbers that cover the values. There are at least two.
    ticks: Vec<f64>,
    /// The decimals that the ticks need.
    digits: usize,
}

impl Axis {
    fn new(values: impl Iterator<Item = f64>, from_zero: bool) -> Self {
        let mut low = if from_zero { 0.0 } else { f64::MAX };
        let mut high = f64::MIN;
        for value in values {
            low = low.min(value);
            high = high.max(value);
        }
        let rough_step = (high - low).max(high.abs() / 50.0).max(1e-9) / 4.0;
        let unit = 10_f64.powf(rough_step.log10().floor());
        let round_steps = [unit, 2.0 * unit, 5.0 * unit];
        let step = round_steps.into_iter().find(|step| *step >= rough_step).unwrap_or(10.0 * unit);
        let first = (low / step).floor() as i64;
        let last = ((high / step).ceil() as i64).max(first + 1);
        Self {
            ticks: (first..=last).map(|number| number as f64 * step).collect(),
            digits: (-step.log10().floor()).max(0.0) as usize,
        }
    }

    fn start(&self) -> f64 {
        self.ticks[0]
    }

    fn end(&self) -> f64 {
        self.ticks[self.ticks.len() - 1]
    }

    /// How far along the axis a value lies, from 0 to 1.
    fn share(&self, value: f64) -> f64 {
        (value - self.start()) / (self.end() - self.start())
    }

    fn label(&self, tick: f64) -> String {
        format!("{tick:.digits$}", digits = self.digits)
    }
}

/// Turns values into SVG coordinates.
struct Plot {
    x_axis: Axis,
    y_axis: Axis,
}

impl Plot {
    fn x(&self, value: f64) -> String {
        let width = WIDTH - LEFT_MARGIN - RIGHT_MARGIN;
        format!("{:.1}", LEFT_MARGIN + self.x_axis.share(value) * width)
    }

    fn y(&self, value: f64) -> String {
        let height = HEIGHT - BOTTOM_MARGIN - TOP_MARGIN;
        format!("{:.1}", TOP_MARGIN + (1.0 - self.y_axis.share(value)) * height)
    }

    fn axes(&self, x_label: &str, y_label: &str) -> Markup {
        let left = self.x(self.x_axis.start());
        let right = self.x(self.x_axis.end());
        let upright = format!("translate(11 {}) rotate(-90)", (HEIGHT - BOTTOM_MARGIN) / 2.0);
        html! {
            @for &tick in &self.y_axis.ticks {
                line x1=(left) x2=(right) y1=(self.y(tick)) y2=(self.y(tick)) {}
                text x=(LEFT_MARGIN - 6.0) y=(self.y(tick)) dy="4" text-anchor="end" { (self.y_axis.label(tick)) }
            }
            @for &tick in &self.x_axis.ticks {
                text x=(self.x(tick)) y=(HEIGHT - BOTTOM_MARGIN + 16.0) text-anchor="middle" {
                    (self.x_axis.label(tick))
                }
            }
            text x=((WIDTH + LEFT_MARGIN) / 2.0) y=(HEIGHT - 4.0) text-anchor="middle" { (x_label) }
            text transform=(upright) text-anchor="middle" { (y_label) }
        }
    }

    fn draw(&self, series: &Series, colour: &str) -> Markup {
        let mut path = String::new();
        for point in &series.points {
            path += &format!("{},{} ", self.x(point.x), self.y(point.y));
        }
        html! {
            polyline fill="none" stroke=(colour) stroke-width="1.8" points=(path) {}
            @if series.points.len() <= MAX_DOTS {
                @for point in &series.points {
                    circle cx=(self.x(point.x)) cy=(self.y(point.y)) r="4" fill=(colour) {
                        title { (series.name) (format!(": {:.2}, {:.4}", point.x, point.y)) }
                    }
                }
            }
        }
    }
}

impl<'a> Chart<'a> {
    pub fn new(title: &'a str, x_label: &'a str, y_label: &'a str) -> Self {
        Self { title, x_label, y_label, baseline: None }
    }

    /// A series of one point is a dot, and a longer one a line.
    pub fn draw(&self, all_series: &[Series]) -> Markup {
        let points: Vec<Point> = all_series.iter().flat_map(|series| series.points.iter().copied()).collect();
        if points.is_empty() {
            return html! {};
        }
        let plot = Plot {
            x_axis: Axis::new(points.iter().map(|point| point.x), true),
            y_axis: Axis::new(points.iter().map(|point| point.y).chain(self.baseline), false),
        };
        let coloured: Vec<(&Series, &str)> = all_series.iter().zip(COLOURS.into_iter().cycle()).collect();
        html! {
            figure {
                figcaption { (self.title) }
                svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) role="img" aria-label=(self.title) {
                    (plot.axes(self.x_label, self.y_label))
                    @if let Some(level) = self.baseline {
                        line.baseline x1=(LEFT_MARGIN) x2=(WIDTH - RIGHT_MARGIN) y1=(plot.y(level)) y2=(plot.y(level)) {}
                    }
                    @for (series, colour) in &coloured { (plot.draw(series, colour)) }
                }
                p.legend {
                    @for (series, colour) in &coloured {
                        span { b style=(format!("color:{colour}")) { "● " } (series.name) } " "
                    }
                    @if self.baseline.is_some() { span { b { "╌ " } "baseline, a linear model on n-grams" } }
                }
            }
        }
    }
}
