//! The figures that the project aims for, beside those that were measured.

use std::collections::HashMap;

use crate::Measurement;

/// By the names of the case and the subject.
pub type Results = HashMap<(String, String), Measurement>;

type Figure = (&'static str, fn(&Measurement) -> f64);
/// A case and a subject.
type Run = (&'static str, &'static str);

const CPU: Figure = ("CPU", |run| run.cpu_us_per_span);
const RSS: Figure = ("RSS", |run| run.peak_rss_mib);
const BYTES: Figure = ("Bytes", |run| run.wire_bytes_per_span);

#[derive(Clone, Copy)]
enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

/// Each is the figure of one run, divided by that of another if there is one.
fn all() -> Vec<(Figure, Run, Option<Run>, Bound)> {
    const SHORT: &str = "sample-1s/http/none/512x1";
    const LONG: &str = "sample-10s/http/none/512x1";
    let over = |figure, case, subject, most| {
        (figure, (case, "deepspan"), Some((case, subject)), Bound::AtMost(most))
    };
    let saving = |figure, case, least| {
        (figure, (case, "Collector"), Some((case, "deepspan")), Bound::AtLeast(least))
    };
    let scaling =
        |large, small| (CPU, (large, "deepspan"), Some((small, "deepspan")), Bound::AtMost(1.3));
    vec![
        over(CPU, "forward/http/none/512x1", "relay", 2.0),
        over(CPU, SHORT, "relay", 2.5),
        over(CPU, LONG, "relay", 2.5),
        over(CPU, "forward/http/none/1x1", "relay", 2.0),
        over(CPU, "forward/grpc/none/1x1", "relay", 2.5),
        (RSS, ("forward/http/none/512x500", "deepspan"), None, Bound::AtMost(40.0)),
        saving(CPU, SHORT, 8.0),
        saving(CPU, LONG, 8.0),
        saving(RSS, SHORT, 3.0),
        saving(RSS, LONG, 3.0),
        saving(CPU, "forward/grpc/none/512x1", 5.0),
        saving(CPU, "forward/http/gzip/512x1", 3.0),
        saving(CPU, "forward/grpc/gzip/512x1", 3.0),
        over(BYTES, "forward/http/gzip/512x1", "Collector", 1.3),
        over(BYTES, "forward/grpc/gzip/512x1", "Collector", 1.3),
        saving(CPU, "edit/http/none/512x1", 5.0),
        (
            CPU,
            ("stored-10s/http/none/512x1", "deepspan"),
            Some((LONG, "deepspan")),
            Bound::AtMost(2.0),
        ),
        scaling(LONG, SHORT),
        scaling("sample-1s/http/none/512x1/t10", "sample-1s/http/none/512x1/t1"),
        scaling("forward/http/none/512x500", "forward/http/none/512x50"),
        scaling("forward/grpc/none/512x500", "forward/grpc/none/512x50"),
    ]
}

/// Leaves out the targets whose cases were not run. Each of `peers` gets a column, with the figure
/// that it has in deepspan's place.
pub fn report(results: &Results, peers: &[&str]) {
    let titles: String = peers.iter().map(|peer| format!(" {peer} |")).collect();
    println!("\n| Figure | Of | Over | Target | Met | deepspan |{titles}");
    println!("|---|---|---|--:|---|--:|{}", "--:|".repeat(peers.len()));
    for ((name, figure), above, below, bound) in all() {
        let value_for = |candidate: &str| {
            let of = |(case, subject): Run| {
                let subject = if subject == "deepspan" { candidate } else { subject };
                results.get(&(case.into(), subject.into())).map(figure)
            };
            Some(of(above)? / below.map_or(Some(1.0), of)?)
        };
        let Some(value) = value_for("deepspan") else { continue };
        let (target, is_met) = match bound {
            Bound::AtMost(most) => (format!("≤ {most}"), value <= most),
            Bound::AtLeast(least) => (format!("≥ {least}"), value >= least),
        };
        let over = below.map_or("", |below| if above.0 == below.0 { below.1 } else { below.0 });
        let verdict = if is_met { "yes" } else { "no" };
        print!(
            "| {name} | {}, {} | {over} | {target} | {verdict} | {value:.2} |",
            above.1, above.0
        );
        for peer in peers {
            print!(" {} |", value_for(peer).map(|value| format!("{value:.2}")).unwrap_or_default());
        }
        println!();
    }
}
