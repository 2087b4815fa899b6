//! Scatter plots and line charts, as inline SVG.

use maud::{Markup, html};

const SIZE: (f64, f64) = (440.0, 250.0);
const MARGIN: (f64, f64) = (52.0, 38.0);
/// Okabe and Ito's, which stay apart under colour blindness.
const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"];

pub struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

/// Round numbers that cover the values, and the digits that they need.
fn ticks(values: impl Iterator<Item = f64>, from_zero: bool) -> (Vec<f64>, usize) {
    let (low, high) =
        values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    let low = if from_zero { low.min(0.0) } else { low };
    let rough = (high - low).max(high.abs() / 50.0).max(1e-9) / 4.0;
    let unit = 10_f64.powf(rough.log10().floor());
    let step = [1.0, 2.0, 5.0]
        .map(|times| times * unit)
        .into_iter()
        .find(|step| *step >= rough)
        .unwrap_or(10.0 * unit);
    let first = (low / step).floor() as i64;
    let ticks = (first..=((high / step).ceil() as i64).max(first + 1)).map(|number| number as f64 * step);
    (ticks.collect(), (-step.log10().floor()).max(0.0) as usize)
}

/// A series of one point is a dot, and a longer one a line.
pub fn chart(title: &str, [across, up]: [&str; 2], series: &[Series]) -> Markup {
    let points = || series.iter().flat_map(|one| one.points.iter().copied());
    if points().next().is_none() {
        return html! {};
    }
    let lines = series.iter().any(|one| one.points.len() > 1);
    let ((xs, x_digits), (ys, y_digits)) =
        (ticks(points().map(|(x, _)| x), true), ticks(points().map(|(_, y)| y), lines));
    let share = |value: f64, ticks: &[f64]| (value - ticks[0]) / (ticks[ticks.len() - 1] - ticks[0]);
    let x = |value| format!("{:.1}", MARGIN.0 + share(value, &xs) * (SIZE.0 - MARGIN.0 - 16.0));
    let y = |value| format!("{:.1}", 10.0 + (1.0 - share(value, &ys)) * (SIZE.1 - MARGIN.1 - 10.0));
    let coloured = || series.iter().zip(COLOURS.iter().cycle());
    html! {
        figure {
            figcaption { (title) }
            svg viewBox=(format!("0 0 {} {}", SIZE.0, SIZE.1)) role="img" aria-label=(title) {
                @for &tick in &ys {
                    line x1=(x(xs[0])) x2=(x(xs[xs.len() - 1])) y1=(y(tick)) y2=(y(tick)) {}
                    text x=(MARGIN.0 - 6.0) y=(y(tick)) dy="4" text-anchor="end" { (format!("{tick:.y_digits$}")) }
                }
                @for &tick in &xs {
                    text x=(x(tick)) y=(SIZE.1 - MARGIN.1 + 16.0) text-anchor="middle" { (format!("{tick:.x_digits$}")) }
                }
                text x=((SIZE.0 + MARGIN.0) / 2.0) y=(SIZE.1 - 4.0) text-anchor="middle" { (across) }
                text transform=(format!("translate(11 {}) rotate(-90)", (SIZE.1 - MARGIN.1) / 2.0)) text-anchor="middle" { (up) }
                @for (one, colour) in coloured() {
                    polyline fill="none" stroke=(colour) stroke-width="1.8"
                        points=(one.points.iter().map(|&(a, b)| format!("{},{} ", x(a), y(b))).collect::<String>()) {}
                    @for &(a, b) in one.points.iter().filter(|_| one.points.len() < 12) {
                        circle cx=(x(a)) cy=(y(b)) r="4" fill=(colour) { title { (one.name) (format!(": {a:.2}, {b:.4}")) } }
                    }
                }
            }
            p.legend { @for (one, colour) in coloured() { span { b style=(format!("color:{colour}")) { "● " } (one.name) } " " } }
        }
    }
}
