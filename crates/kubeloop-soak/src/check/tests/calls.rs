//! Writes that go through the webhooks.

use super::*;

fn violations_of(checker: &mut Checker, is_good: bool, answer: Answer) -> u64 {
    let before = checker.violations();
    checker.called(&Call { replica: 0, is_good, answer, at: ms(100_000) });
    checker.violations() - before
}

fn untrusted() -> Answer {
    Answer::of_refusal("failed calling webhook: x509: certificate signed by unknown authority")
}

#[test]
fn good_writes_must_be_admitted_and_bad_ones_refused() {
    let denied = || Answer::of_refusal("admission webhook \"v\" denied the request: no");
    let cases = [
        (true, Answer::Admitted { is_stamped: true }, 0),
        (false, denied(), 0),
        (true, Answer::of_refusal("not yet ready to handle request"), 0),
        (true, Answer::Admitted { is_stamped: false }, 1),
        (false, Answer::Admitted { is_stamped: true }, 1),
        (true, denied(), 1),
        (false, Answer::of_refusal("failed calling webhook: EOF"), 1),
        (true, untrusted(), 1),
    ];
    for (is_good, answer, expected) in cases {
        let case = format!("{is_good} {answer:?}");
        assert_eq!(violations_of(&mut Checker::default(), is_good, answer), expected, "{case}");
    }
}

#[test]
fn only_a_long_and_recent_outage_excuses_a_certificate() {
    let after = |replica, is_etcd, from, to| {
        let mut checker = Checker::default();
        let number = checker.calls.disturbance(replica, is_etcd, ms(from));
        checker.calls.disturbance_ended(number, ms(to));
        violations_of(&mut checker, true, untrusted())
    };
    assert_eq!(after(Some(0), false, 80_000, 90_000), 0);
    assert_eq!(after(None, true, 89_000, 90_000), 0);
    assert_eq!(after(Some(1), false, 80_000, 90_000), 1);
    assert_eq!(after(None, false, 85_000, 90_000), 1);
    assert_eq!(after(None, true, 40_000, 50_000), 1);
}
