//! Prometheus's text format.

use std::{
    collections::BTreeMap,
    fmt::{Display, Write},
};

use metrics::Key;
use metrics_exporter_prometheus::{
    LabelSet,
    formatting::{sanitize_metric_name, write_help_line, write_metric_line, write_type_line},
};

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
            write_metric_line(lines, name, None, labels, None::<(_, &str)>, value, None);
        });
    }

    pub(crate) fn histogram(&mut self, key: &Key, help: Option<&str>, buckets: &Buckets) {
        let totals = buckets.totals.lock().clone();
        self.add(key, "histogram", help, |lines, name, labels| {
            let mut line = |suffix: &str, bound: Option<String>, value: &dyn Display| {
                let (name, bound) = (format!("{name}_{suffix}"), bound.map(|it| ("le", it)));
                write_metric_line(lines, &name, None, labels, bound, value, None);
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
        write: impl FnOnce(&mut String, &str, &LabelSet),
    ) {
        let (name, mut lines) = (sanitize_metric_name(key.name()), String::new());
        write(&mut lines, &name, &LabelSet::from_key_and_global(key, &Default::default()));
        let metric = self.0.entry((name, kind)).or_default();
        metric.help = metric.help.take().or_else(|| help.map(str::to_owned));
        metric.series.push(lines);
    }

    pub(crate) fn into_text(self) -> String {
        let mut text = String::new();
        for ((name, kind), Metric { help, mut series }) in self.0 {
            help.inspect(|help| write_help_line(&mut text, &name, None, None, help));
            write_type_line(&mut text, &name, None, None, kind);
            series.sort_unstable();
            _ = writeln!(text, "{}", series.concat());
        }
        text
    }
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
