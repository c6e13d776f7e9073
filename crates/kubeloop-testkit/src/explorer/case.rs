use std::fmt;

use super::attempt::Attempt;

/// One fault at one place. Writes and steps count from 1.
pub(super) enum Case {
    AtWrite(Mishap, usize),
    Stale { resource: String, step: usize },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mishap {
    Refuse,
    Lose,
    Crash,
    Outage,
}

impl Case {
    /// For the writes and changes of either clean run. A case that then never fires is reported.
    pub(super) fn all(clean: [&Attempt; 2]) -> Vec<Self> {
        let steps = clean[0].writes_after_step.len();
        let after = |step: Option<usize>| {
            let counts = clean.iter().map(|it| step.map_or(0, |step| it.writes_after_step[step]));
            counts.max().unwrap_or(0)
        };
        let (writes, before_last_step) = (after(steps.checked_sub(1)), after(steps.checked_sub(2)));
        let at_writes = (1..=writes).flat_map(|write| {
            let outage = (write <= before_last_step).then_some(Mishap::Outage);
            let mishaps = [Mishap::Refuse, Mishap::Lose, Mishap::Crash].into_iter().chain(outage);
            mishaps.map(move |mishap| Self::AtWrite(mishap, write))
        });
        let changes = clean[0].changes.union(&clean[1].changes).cloned();
        let stale = changes.map(|(resource, step)| Self::Stale { resource, step });
        at_writes.chain(stale).collect()
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtWrite(Mishap::Refuse, write) => write!(f, "refuse@{write}"),
            Self::AtWrite(Mishap::Lose, write) => write!(f, "lose@{write}"),
            Self::AtWrite(Mishap::Crash, write) => write!(f, "crash@{write}"),
            Self::AtWrite(Mishap::Outage, write) => write!(f, "outage@{write}"),
            Self::Stale { resource, step } => write!(f, "stale:{resource}@{step}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_only_one_clean_run_did_has_its_cases() {
        let (mut short, mut long) = (Attempt::default(), Attempt::default());
        (short.writes_after_step, long.writes_after_step) = (vec![1], vec![2]);
        short.changes.insert(("secrets".into(), 1));
        let names = Vec::from_iter(Case::all([&short, &long]).iter().map(Case::to_string));
        assert_eq!(names[3..], ["refuse@2", "lose@2", "crash@2", "stale:secrets@1"]);
    }
}
