//! A figure over all rounds, and how it is shown.

use std::collections::BTreeMap;

use kubeloop_harness::probe::{Figures, quartiles};
use serde::Serialize;

use crate::cases::ROUNDS;

/// The figures of each round, by the name of the probe.
#[derive(Serialize)]
pub(super) struct Runs(pub(super) BTreeMap<String, Vec<Figures>>);

#[derive(Clone, Copy, Serialize)]
pub(super) struct Figure {
    pub(super) median: f64,
    /// The lower and the upper one.
    quartiles: [f64; 2],
    rounds: usize,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Unit {
    Bytes,
    Count,
    Seconds,
    PerSecond,
}

impl Runs {
    /// Over the rounds that measured it. The name `steady/objects` divides one figure by another.
    pub(super) fn get(&self, probe: &str, name: &str) -> Option<Figure> {
        let value = |figures: &Figures| match name.split_once('/') {
            Some((total, count)) => Some(figures.get(total)? / figures.get(count)?),
            None => figures.get(name).copied(),
        };
        Figure::of(self.0.get(probe)?.iter().filter_map(value).collect())
    }

    /// Every figure of every probe.
    pub(super) fn summary(&self) -> BTreeMap<String, BTreeMap<String, Figure>> {
        let of_probe = |(probe, rounds): (&String, &Vec<Figures>)| {
            let names = rounds.iter().flat_map(Figures::keys);
            let figures = names.filter_map(|name| Some((name.clone(), self.get(probe, name)?)));
            (probe.clone(), figures.collect())
        };
        self.0.iter().map(of_probe).collect()
    }
}

impl Figure {
    pub(super) fn of(values: Vec<f64>) -> Option<Self> {
        let rounds = values.len();
        let [lower, median, upper] = (rounds > 0).then(|| quartiles(values))?;
        Some(Self { median, quartiles: [lower, upper], rounds })
    }
}

impl Unit {
    /// The median, and for a time or a rate the quartiles.
    pub(super) fn show(self, figure: Option<Figure>) -> String {
        let Some(Figure { median, quartiles, rounds }) = figure else { return String::new() };
        let scales: &[_] = match self {
            Self::Count => return format!("{median:.2}"),
            Self::Bytes => &[(1.0, " B"), (1e3, " kB"), (1e6, " MB"), (1e9, " GB")],
            Self::Seconds => &[(1e-9, " ns"), (1e-6, " µs"), (1e-3, " ms"), (1.0, " s")],
            Self::PerSecond => &[(1.0, "/s"), (1e3, " k/s"), (1e6, " M/s")],
        };
        let (scale, unit) = scales.iter().rfind(|it| median >= it.0).unwrap_or(&scales[0]);
        let [lower, upper] = quartiles.map(|it| three_digits(it / scale));
        let median = three_digits(median / scale) + unit;
        if rounds == 1 || matches!(self, Self::Bytes) {
            return median;
        }
        let few = (rounds < usize::from(ROUNDS)).then(|| format!("; {rounds} rounds"));
        format!("{median} ({lower}–{upper}{})", few.unwrap_or_default())
    }
}

pub(super) fn three_digits(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 4.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

/// With commas between the thousands.
pub(super) fn count(value: u64) -> String {
    if value < 1000 {
        value.to_string()
    } else {
        format!("{},{:03}", count(value / 1000), value % 1000)
    }
}
