use super::*;

#[tokio::test(start_paused = true)]
async fn the_lease_is_renewed_until_the_work_returns_and_then_released() {
    let server = Server::new();
    let work = async |stopping: CancellationToken| {
        stopping.cancelled().await;
        sleep(secs(61)).await;
    };
    let leader = Replica::with(server.elector("a"), work).elected().await;
    let rival = Replica::start(server.fork().elector("b"));
    sleep(secs(2)).await;
    let leadership = leader.leadership.clone();
    assert_eq!(leader.stop().await.unwrap(), Some(()));
    assert!(server.log().ends_with("PUT@62 GET@63 PUT@63"), "{}", server.log());
    assert_eq!((leadership.state(), leadership.holder()), (State::Stopped, None));
    rival.elected().await;
    assert!(server.elapsed() < secs(63 + 5));
}

#[tokio::test(start_paused = true)]
async fn work_that_returns_by_itself_yields_its_value_and_releases_unless_told_not_to() {
    for (release, holder) in [(true, ""), (false, "a")] {
        let (server, stop) = (Server::new(), CancellationToken::new());
        let elector = server.elector("a").release(release).build().unwrap();
        let stopping = elector.run(stop.clone(), async |stopping| stopping).await.unwrap().unwrap();
        assert!(stopping.is_cancelled() && !stop.is_cancelled());
        assert_eq!(server.spec()["holderIdentity"], holder);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stopped_candidate_never_starts_its_work_or_writes() {
    let server = Server::new();
    server.put(held_by("b", 15, ""));
    let replica = Replica::with(server.elector("a"), async |_| panic!("the work started"));
    let leadership = replica.leadership.clone();
    sleep(secs(1)).await;
    assert_eq!(replica.stop().await.unwrap(), None);
    assert!(!leadership.elected().await);
    assert_eq!(server.log(), "GET@0");
}

#[tokio::test(start_paused = true)]
async fn a_stop_during_the_winning_write_still_frees_the_lease() {
    let server = Server::new();
    server.script([Fault::None, Fault::AnswerAfter(secs(3))]);
    let replica = Replica::start(server.elector("a"));
    sleep(secs(1)).await;
    assert_eq!(server.spec()["holderIdentity"], "a");
    assert_eq!(replica.stop().await.unwrap(), None);
    assert_eq!(server.spec()["holderIdentity"], "");
}

#[tokio::test(start_paused = true)]
async fn a_release_spares_a_lease_that_has_passed_to_another() {
    let server = Server::new();
    let replica = Replica::start(server.elector("a")).elected().await;
    server.put(held_by("b", 15, ""));
    replica.stop().await.unwrap();
    assert_eq!(server.spec(), held_by("b", 15, ""));
}

#[tokio::test(start_paused = true)]
async fn a_release_retries_conflicts_and_throttling_only_and_not_for_ever() {
    for (script, standing, took, holder) in [
        (vec![Fault::None, Fault::Code(409)], Fault::None, ms(50), ""),
        (vec![], Fault::Code(409), secs(10), "a"),
        (vec![Fault::None, Fault::Code(429)], Fault::None, secs(1), ""),
        (vec![], Fault::Code(429), secs(3), "a"),
        (vec![], Fault::Code(500), secs(0), "a"),
        (vec![], Fault::Silence, secs(5), "a"),
    ] {
        let server = Server::new();
        let replica = Replica::start(server.elector("a")).elected().await;
        server.script(script);
        server.always(standing);
        replica.stop().await.unwrap();
        assert_eq!((server.elapsed(), &server.spec()["holderIdentity"]), (took, &json!(holder)));
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_is_stopping_is_still_dropped_when_the_lease_is_lost() {
    let server = Server::new();
    let replica = Replica::with(server.elector("a"), |_| pending()).elected().await;
    sleep(secs(1)).await;
    server.always(Fault::Code(500));
    replica.stop().await.unwrap_err();
    assert_eq!(server.elapsed(), secs(12));
}

#[tokio::test(start_paused = true)]
async fn a_drop_or_a_panic_cancels_the_token_and_leaves_the_lease_to_expire() {
    for panics in [false, true] {
        let server = Server::new();
        let (token, held) = tokio::sync::oneshot::channel();
        let replica = Replica::with(server.elector("a"), async move |stopping| {
            token.send(stopping).unwrap();
            assert!(!panics, "on purpose");
            pending().await
        });
        let stopping = held.await.unwrap();
        replica.run.abort();
        assert_eq!(replica.run.await.unwrap_err().is_panic(), panics);
        assert!(stopping.is_cancelled());
        assert_eq!(replica.leadership.state(), State::Stopped);
        sleep(secs(60)).await;
        assert_eq!(server.log(), "GET@0 POST@0");
    }
}
