//! Prometheus's text format.

use std::{
    collections::BTreeMap,
    fmt::{Display, Write},
};

use metrics::Key;

use crate::storage::Buckets;

/// Gathers samples, so that those of each metric stand together under one heading.
#[derive(Default)]
pub(crate) struct Page(BTreeMap<(String, &'static str), Metric>);

#[derive(Default)]
struct Metric {
    help: Option<String>,
    /// The lines of each series.
    series: Vec<String>,
}

impl Page {
    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.keys().any(|(taken, _)| taken == name)
    }

    /// Adds a series of a `counter` or a `gauge`.
    pub(crate) fn value(
        &mut self,
        key: &Key,
        kind: &'static str,
        help: Option<&str>,
        value: impl Display,
    ) {
        self.add(key, kind, help, |lines, name, labels| {
            write_sample(lines, name, labels, &value);
        });
    }

    pub(crate) fn histogram(&mut self, key: &Key, help: Option<&str>, buckets: &Buckets) {
        let totals = buckets.totals.lock().clone();
        self.add(key, "histogram", help, |lines, name, labels| {
            let mut line = |suffix: &str, bound: Option<String>, value: &dyn Display| {
                let mut labels = labels.to_vec();
                labels.extend(bound.map(|bound| format!("le=\"{bound}\"")));
                write_sample(lines, &format!("{name}_{suffix}"), &labels, value);
            };
            let bounds = buckets.bounds.iter().map(|&bound| as_in_go(bound)).chain(["+Inf".into()]);
            let mut count = 0_u64;
            for (bound, within) in bounds.zip(&totals.counts) {
                count = count.wrapping_add(*within);
                line("bucket", Some(bound), &count);
            }
            line("sum", None, &totals.sum);
            line("count", None, &count);
        });
    }

    fn add(
        &mut self,
        key: &Key,
        kind: &'static str,
        help: Option<&str>,
        write: impl FnOnce(&mut String, &str, &[String]),
    ) {
        let (name, mut lines) = (valid_name(key.name()), String::new());
        write(&mut lines, &name, &labels(key));
        let metric = self.0.entry((name, kind)).or_default();
        metric.help = metric.help.take().or_else(|| help.map(str::to_owned));
        metric.series.push(lines);
    }

    pub(crate) fn into_text(self) -> String {
        let mut text = String::new();
        for ((name, kind), Metric { help, mut series }) in self.0 {
            if let Some(help) = help {
                _ = writeln!(text, "# HELP {name} {}", escaped(&help));
            }
            _ = writeln!(text, "# TYPE {name} {kind}");
            series.sort_unstable();
            _ = writeln!(text, "{}", series.concat());
        }
        text
    }
}

fn write_sample(lines: &mut String, name: &str, labels: &[String], value: &dyn Display) {
    _ = match labels {
        [] => writeln!(lines, "{name} {value}"),
        _ => writeln!(lines, "{name}{{{}}} {value}", labels.join(",")),
    };
}

/// Each as `name="value"`. Of several values for one name the last counts.
fn labels(key: &Key) -> Vec<String> {
    let mut all = Vec::<String>::new();
    for label in key.labels() {
        let start = valid_name(label.key()).replace(':', "_") + "=";
        let text = format!("{start}\"{}\"", escaped(label.value()).replace('"', "\\\""));
        match all.iter_mut().find(|it| it.starts_with(&start)) {
            Some(earlier) => *earlier = text,
            None => all.push(text),
        }
    }
    all
}

/// With `_` for each character that a metric's name cannot have.
fn valid_name(name: &str) -> String {
    let fits = |at, c: char| c.is_ascii_alphabetic() || c == ':' || (at > 0 && c.is_ascii_digit());
    name.char_indices().map(|(at, c)| if fits(at, c) { c } else { '_' }).collect()
}

fn escaped(text: &str) -> String {
    text.replace('\\', r"\\").replace('\n', r"\n")
}

/// A bucket's bound is a label, which a query may match as text, and Go writes some as `1e-08`.
fn as_in_go(bound: f64) -> String {
    let scientific = format!("{bound:e}");
    match scientific.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) if !(-4..6).contains(&exponent) => {
            format!("{digits}e{exponent:+03}")
        }
        _ => bound.to_string(),
    }
}
