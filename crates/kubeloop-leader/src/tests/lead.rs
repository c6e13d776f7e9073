use std::{
    error::Error as _,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Waker},
};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_renewal_is_one_write_that_keeps_the_acquisition() {
    let server = Server::new();
    let replica = Replica::start(server.elector("a")).elected().await;
    let first = server.spec();
    sleep(secs(7)).await;
    assert_eq!(server.log(), "GET@0 POST@0 PUT@2 PUT@4 PUT@6");
    assert_eq!(server.spec()["acquireTime"], first["acquireTime"]);
    assert_eq!(server.spec()["leaseTransitions"], 0);
    sleep(secs(1000)).await;
    assert!(replica.leadership.is_leading());
}

#[tokio::test(start_paused = true)]
async fn work_is_dropped_at_the_end_of_the_term_however_renewals_fail() {
    for (fault, cause) in [(Fault::Code(503), "503"), (Fault::Silence, "timed out")] {
        let server = Server::new();
        let (token, held) = tokio::sync::oneshot::channel();
        let alive = Arc::new(());
        let work = {
            let alive = alive.clone();
            async move |stopping| {
                let _alive = alive;
                token.send(stopping).unwrap();
                pending().await
            }
        };
        let replica = Replica::with(server.elector("a"), work);
        let (leadership, stopping) = (replica.leadership.clone(), held.await.unwrap());
        sleep(secs(3)).await;
        server.always(fault);

        let lost = replica.outcome().await.unwrap_err();
        assert_eq!(server.elapsed(), secs(2 + 12));
        assert_eq!(lost.to_string(), "lost the Lease shop/web: it was not renewed for 12s");
        assert!(lost.source().unwrap().to_string().contains(cause), "{lost:?}");
        assert_eq!(leadership.state(), State::Lost);
        assert!(stopping.is_cancelled());
        assert_eq!(Arc::strong_count(&alive), 1);
        sleep(secs(60)).await;
        assert!(server.times().iter().all(|at| *at < secs(14)), "{}", server.log());
    }
}

#[tokio::test(start_paused = true)]
async fn the_term_counts_from_the_request_and_leaves_a_second_of_the_lease() {
    for (deadline, retry, term) in [(10, 2, 12), (14, 5, 14)] {
        let server = Server::new();
        server.script([Fault::None, Fault::AnswerAfter(secs(4))]);
        server.always(Fault::Silence);
        let builder = server.elector("a").renew_deadline(secs(deadline)).retry_period(secs(retry));
        Replica::start(builder).outcome().await.unwrap_err();
        assert_eq!(server.elapsed(), secs(term));
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewal_whose_answer_never_comes_is_recovered_by_reading() {
    let server = Server::new();
    let replica = Replica::start(server.elector("a")).elected().await;
    server.script([Fault::AnswerAfter(secs(600))]);
    sleep(secs(8)).await;
    assert!(server.log().starts_with("GET@0 POST@0 PUT@2 GET@7 PUT@7"), "{}", server.log());
    sleep(secs(60)).await;
    assert!(replica.leadership.is_leading() && replica.leadership.last_error().is_none());
}

#[tokio::test(start_paused = true)]
async fn another_holder_ends_the_term_at_once_and_is_left_alone() {
    let server = Server::new();
    let replica = Replica::start(server.elector("a")).elected().await;
    server.put(held_by("b", 15, ""));
    let lost = replica.outcome().await.unwrap_err();
    assert!(matches!(&lost, Lost::Taken { holder, .. } if holder == "b"), "{lost}");
    assert_eq!(server.log(), "GET@0 POST@0 PUT@2 GET@2");
}

#[tokio::test(start_paused = true)]
async fn a_process_that_wakes_after_its_term_does_nothing_more() {
    let server = Server::new();
    let steps = Arc::new(AtomicUsize::new(0));
    let counter = steps.clone();
    let replica = Replica::with(server.elector("a"), async move |_| {
        loop {
            counter.fetch_add(1, Relaxed);
            sleep(secs(1)).await;
        }
    });
    sleep(ms(1500)).await;

    // Polled once, this moves the clock and lets no other task run.
    _ = pin!(tokio::time::advance(secs(11))).poll(&mut Context::from_waker(Waker::noop()));
    assert!(!replica.leadership.is_leading());
    assert!(replica.outcome().await.unwrap_err().source().is_none());
    assert_eq!(steps.load(Relaxed), 2);
    assert_eq!(server.log(), "GET@0 POST@0");
}

#[tokio::test(start_paused = true)]
async fn three_replicas_under_random_faults_never_lead_together() {
    let mut terms = 0;
    for seed in 0..20 {
        fastrand::seed(seed);
        let first = Server::new();
        let links = [first.fork(), first.fork(), first];
        let start = |link: &Server| Replica::start(link.elector(&fastrand::u64(..).to_string()));
        let mut replicas = links.each_ref().map(start);
        for _ in 0..3000 {
            sleep(ms(100)).await;
            let leaders = replicas.iter().filter(|replica| replica.leadership.is_leading());
            assert!(leaders.count() <= 1, "seed {seed}");
            let (link, replica) =
                links.iter().zip(&mut replicas).nth(fastrand::usize(..3)).unwrap();
            match fastrand::u32(..250) {
                0 => link.always(Fault::Silence),
                1 => link.always(Fault::Code(500)),
                2 => link.always(Fault::AnswerAfter(ms(fastrand::u64(..8000)))),
                3..6 => link.always(Fault::None),
                6 => replica.stop.cancel(),
                _ if replica.run.is_finished() => {
                    let ended = std::mem::replace(replica, start(link));
                    terms += usize::from(!matches!(ended.outcome().await, Ok(None)));
                }
                _ => {}
            }
        }
        replicas.iter().for_each(|replica| replica.run.abort());
    }
    assert!(terms > 50, "only {terms} terms ended");
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn metrics_follow_the_term() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _guard = ::metrics::set_default_local_recorder(&recorder);
    let assert_values = |leading: u8, slow: u8| {
        let text = recorder.handle().render();
        for (name, value) in [("master_status", leading), ("slowpath_total", slow)] {
            let line = format!(r#"leader_election_{name}{{name="web"}} {value}"#);
            assert!(text.lines().any(|other| other == line), "no `{line}` in:\n{text}");
        }
    };
    let server = Server::new();
    server.script([Fault::Code(500)]);
    let replica = Replica::start(server.elector("a"));
    sleep(secs(1)).await;
    assert_values(0, 0);
    let replica = replica.elected().await;
    assert_values(1, 0);
    server.put(held_by("b", 15, ""));
    replica.outcome().await.unwrap_err();
    assert_values(0, 1);
}
