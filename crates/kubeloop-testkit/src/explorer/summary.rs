//! What is printed when no case has failed.

use std::collections::{BTreeMap, BTreeSet};

use super::case::Case;

/// The untested cases, by their reason.
#[derive(Default)]
pub(super) struct Summary(BTreeMap<String, Vec<String>>);

impl Summary {
    /// What follows a colon in `why` is detail, which only the report has.
    pub(super) fn untested(&mut self, case: &Case, why: &str) {
        let reason = why.split_once(": ").map_or(why, |(reason, _)| reason);
        self.0.entry(reason.into()).or_default().push(case.to_string());
    }

    pub(super) fn text(&self, passed: usize, uncompared: &BTreeSet<String>) -> String {
        let untested: usize = self.0.values().map(Vec::len).sum();
        let mut text = format!("explorer: {passed} passed, 0 failed, {untested} untested\n");
        for (reason, cases) in &self.0 {
            text += &format!("  untested, since {reason}: {}\n", cases.join(", "));
        }
        if !uncompared.is_empty() {
            let written = Vec::from_iter(uncompared.iter().cloned()).join(", ");
            text += &format!("  left to your checks: {written}\n");
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::{super::case::Mishap, *};

    #[test]
    fn untested_cases_are_grouped_by_their_reason_without_its_detail() {
        let (mut summary, outage) = (Summary::default(), |n| Case::AtWrite(Mishap::Outage, n));
        summary.untested(&outage(1), "step 3 needs the operator: could not GET /a: 404");
        summary.untested(&outage(2), "step 3 needs the operator: could not GET /b: 404");
        summary.untested(&outage(9), "this run had fewer writes");
        let lines = [
            "explorer: 30 passed, 0 failed, 3 untested",
            "  untested, since step 3 needs the operator: outage@1, outage@2",
            "  untested, since this run had fewer writes: outage@9",
            "  left to your checks: secrets in default",
        ];
        let text = summary.text(30, &["secrets in default".into()].into());
        assert_eq!(Vec::from_iter(text.lines()), lines);
    }
}
