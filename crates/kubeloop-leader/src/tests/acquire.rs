use super::*;

const LONG_AGO: &str = "1999-01-01T00:00:00.000000Z";

/// The first poll after `expiry` comes within 2.2 retry periods.
#[track_caller]
fn assert_first_poll_after(server: &Server, expiry: Duration) {
    let elapsed = server.elapsed();
    assert!((expiry..expiry + ms(4402)).contains(&elapsed), "{elapsed:?}");
}

#[tokio::test(start_paused = true)]
async fn a_free_lease_or_our_own_is_taken_at_once() {
    for (spec, transitions) in [
        (json!({}), 1),
        (held_by("", 600, LONG_AGO), 1),
        (held_by("a", 600, LONG_AGO), 0),
        (json!({ "leaseTransitions": i32::MAX }), i32::MAX),
    ] {
        let server = Server::new();
        server.put(spec);
        Replica::start(server.elector("a")).elected().await;
        assert_eq!(server.log(), "GET@0 PUT@0");
        assert_eq!(server.spec()["leaseTransitions"].as_i64().unwrap_or(0), i64::from(transitions));
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_holder_gets_its_own_duration_whatever_its_clock_says() {
    for (spec, wait) in [
        (held_by("b", 40, LONG_AGO), 40),
        (held_by("b", 7, "2999-01-01T00:00:00.000000Z"), 7),
        (json!({ "holderIdentity": "b" }), 15),
        (held_by("b", -1, LONG_AGO), 15),
    ] {
        let server = Server::new();
        server.put(spec);
        Replica::start(server.elector("a")).elected().await;
        assert_first_poll_after(&server, secs(wait));
        assert_eq!(server.spec()["leaseDurationSeconds"], 15);
    }
}

#[tokio::test(start_paused = true)]
async fn any_change_to_the_spec_restarts_the_wait_and_no_other_write_does() {
    let server = Server::new();
    server.put(held_by("b", 15, LONG_AGO));
    let replica = Replica::start(server.elector("a"));
    for micros in 1..=20 {
        sleep(secs(10)).await;
        server.put(held_by("b", 15, &format!("1999-01-01T00:00:00.{micros:06}Z")));
    }
    assert_eq!(replica.leadership.state(), State::Candidate);
    assert_eq!(replica.leadership.holder().as_deref(), Some("b"));
    for _ in 0..3 {
        sleep(secs(8)).await;
        server.put(server.spec());
    }
    assert!(replica.leadership.is_leading());
}

#[tokio::test(start_paused = true)]
async fn deleting_the_lease_does_not_cut_its_holder_short() {
    let server = Server::new();
    server.put(held_by("b", 15, LONG_AGO));
    let replica = Replica::start(server.elector("a"));
    sleep(secs(1)).await;
    server.delete();
    replica.elected().await;
    assert_first_poll_after(&server, secs(15));
}

#[tokio::test(start_paused = true)]
async fn polls_are_jittered_and_even_the_longest_lease_is_respected() {
    let server = Server::new();
    server.put(held_by("b", i32::MAX, LONG_AGO));
    let replica = Replica::start(server.elector("a"));
    sleep(secs(1000)).await;
    let mut gaps: Vec<_> = server.times().windows(2).map(|pair| pair[1] - pair[0]).collect();
    gaps.sort();
    assert!((secs(2)..secs(3)).contains(&gaps[0]), "{gaps:?}");
    assert!((secs(3)..ms(4402)).contains(&gaps[gaps.len() - 1]), "{gaps:?}");
    assert_eq!(replica.leadership.state(), State::Candidate);
}

#[tokio::test(start_paused = true)]
async fn a_candidate_shows_each_failure_and_outlasts_it() {
    for (fault, expected) in [
        (Fault::Code(403), "403"),
        (Fault::Silence, "timed out after 5s"),
        (Fault::Body("<html>"), "not a Lease"),
        (Fault::Body(r#"{"kind":"Status","metadata":{}}"#), "not a Lease"),
    ] {
        let server = Server::new();
        server.always(fault);
        let replica = Replica::start(server.elector("a"));
        sleep(secs(100)).await;
        let error = replica.leadership.last_error().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
        server.always(Fault::None);
        assert!(replica.elected().await.leadership.last_error().is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn the_loser_of_a_race_reports_no_error() {
    let slow = Server::new();
    slow.script([Fault::AnswerAfter(secs(1))]);
    let loser = Replica::start(slow.elector("a"));
    sleep(ms(500)).await;
    Replica::start(slow.fork().elector("b")).elected().await;
    sleep(secs(1)).await;
    assert_eq!(slow.log(), "GET@0 POST@1");
    assert_eq!(loser.leadership.state(), State::Candidate);
    assert!(loser.leadership.last_error().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_win_that_is_learnt_of_too_late_starts_no_term() {
    let server = Server::new();
    server.script([Fault::None, Fault::AnswerAfter(ms(900))]);
    let builder = server.elector("a").renew_deadline(ms(500)).retry_period(ms(100));
    Replica::start(builder).elected().await;
    assert_eq!(server.times().len(), 4, "{}", server.log());
}
