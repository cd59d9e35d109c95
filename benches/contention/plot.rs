//! Draws each case's latency against its percentile, both on logarithmic scales, as SVG.

use spillring_io::Order;

use crate::Case;

const LEFT: f64 = 70.0;
const RIGHT: f64 = 560.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = 340.0;
/// The plot ends at p99.9.
const NINES: f64 = 3.0;

pub fn draw(cases: &[Case]) -> String {
    let decade = |micros: u64| (micros.max(1) as f64).log10();
    let lowest = cases
        .iter()
        .map(|case| decade(case.micros.min()).floor())
        .fold(f64::MAX, f64::min);
    let highest = cases
        .iter()
        .map(|case| decade(case.micros.value_at_quantile(0.999)).ceil())
        .fold(lowest + 1.0, f64::max);
    let x = |nines: f64| LEFT + (RIGHT - LEFT) * nines / NINES;
    let y = |decade: f64| BOTTOM - (BOTTOM - TOP) * (decade - lowest) / (highest - lowest);

    let mut svg = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 730 380" font-family="sans-serif" font-size="13">"#.to_owned(),
        r#"<rect width="730" height="380" fill="white"/>"#.to_owned(),
        text(LEFT, 28.0, "start", "Latency of a 256 KiB demand read, by the number of clients that flood the disk"),
    ];
    let grid = r##"stroke="#ddd""##;
    for power in lowest as i32..=highest as i32 {
        let level = y(power.into());
        svg.push(line([(LEFT, level), (RIGHT, level)], grid));
        svg.push(text(
            LEFT - 8.0,
            level + 4.0,
            "end",
            &format!("{} ms", 10f64.powi(power) / 1e3),
        ));
    }
    for (name, quantile) in [
        ("p50", 0.5f64),
        ("p90", 0.9),
        ("p99", 0.99),
        ("p99.9", 0.999),
    ] {
        let column = x(-(1.0 - quantile).log10());
        svg.push(line([(column, TOP), (column, BOTTOM)], grid));
        svg.push(text(column, BOTTOM + 20.0, "middle", name));
    }
    let mut by_tail = Vec::from_iter(cases);
    by_tail.sort_by(|a, b| b.p99().total_cmp(&a.p99()));
    for (row, case) in by_tail.into_iter().enumerate() {
        let points = (0..=60).map(|step| {
            let nines = NINES * f64::from(step) / 60.0;
            (
                x(nines),
                y(decade(
                    case.micros.value_at_quantile(1.0 - 10f64.powf(-nines)),
                )),
            )
        });
        let (pen, level) = (pen(case), TOP + 10.0 + 22.0 * row as f64);
        svg.push(line(points, &pen));
        svg.push(line([(RIGHT + 14.0, level), (RIGHT + 44.0, level)], &pen));
        svg.push(text(RIGHT + 50.0, level + 4.0, "start", &case.name()));
    }
    svg.join("\n") + "\n</svg>\n"
}

fn pen(case: &Case) -> String {
    let colour = match (case.neighbours, case.order) {
        (0, _) => "#444",
        (_, Order::Arrival) => "#d55e00",
        _ => "#0072b2",
    };
    let dashes = match case.neighbours {
        1 => "2 3",
        4 => "7 3",
        _ => "none",
    };
    format!(r#"stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}""#)
}

fn line(points: impl IntoIterator<Item = (f64, f64)>, pen: &str) -> String {
    let points =
        Vec::from_iter(points.into_iter().map(|(x, y)| format!("{x:.0},{y:.1}"))).join(" ");
    format!(r#"<polyline fill="none" {pen} points="{points}"/>"#)
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{words}</text>"#)
}
