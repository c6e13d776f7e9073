//! Contends with client-go's elector, as built into kube-controller-manager.

use kubeloop_envtest::Server;

use super::*;

const LEASE: Duration = Duration::from_secs(10);

fn contender(env: &Env, client: Client, identity: &str) -> Builder {
    let builder = elector(env, client, identity).lease_duration(LEASE);
    builder.renew_deadline(Duration::from_secs(8)).retry_period(Duration::from_millis(500))
}

/// How often the Go elector has said `words`, over all its runs.
fn said(go: &Server, words: &str) -> usize {
    std::fs::read_to_string(go.log_file()).unwrap().to_lowercase().matches(words).count()
}

fn terms(go: &Server) -> usize {
    said(go, "successfully acquired lease")
}

/// Waits until the holder has kept renewing for longer than a rival would wait for a dead one.
async fn outlast_the_lease(env: &Env) {
    let renewed = async || spec(env).await.renew_time.unwrap().0;
    let end = renewed().await + LEASE + Duration::from_secs(2);
    eventually("a lease's worth of renewals", async || renewed().await > end).await;
}

#[tokio::test]
async fn leadership_passes_both_ways_and_is_never_shared() {
    let env = Env::new().await;
    let first = Replica::start(contender(&env, env.client.clone(), "first")).elected().await;
    let args = [
        // It acts on finished Jobs only, so it disturbs no other test.
        "--controllers=ttl-after-finished-controller",
        "--leader-elect=true",
        &format!("--leader-elect-resource-namespace={}", env.namespace),
        &format!("--leader-elect-resource-name={NAME}"),
        &format!("--leader-elect-lease-duration={LEASE:?}"),
        "--leader-elect-renew-deadline=8s",
        "--leader-elect-retry-period=500ms",
    ];
    let go = shared_plane().start_controller_manager(&args).await.unwrap();
    eventually("Go to stand", async || said(&go, "attempting to acquire leader lease") == 1).await;

    // Go respects our renewals, and follows our release.
    outlast_the_lease(&env).await;
    assert!(first.leadership.is_leading());
    assert_eq!(terms(&go), 0);
    first.stop().await;
    eventually("Go to lead", async || terms(&go) == 1).await;

    // We respect Go's renewals, and follow its crash.
    let proxy = shared_plane().proxy().unwrap();
    let second = Replica::start(contender(&env, proxy.client(), "second"));
    outlast_the_lease(&env).await;
    assert_eq!(second.leadership.holder(), spec(&env).await.holder_identity);
    go.kill().await;
    assert_eq!(second.leadership.state(), State::Candidate);
    let second = second.elected().await;

    // Cut off, we give up before Go takes over.
    go.start().await.unwrap();
    let _partition = proxy.inject(&Select::all(), Fault::silence());
    eventually("Go to lead again", async || {
        // In this order, both can only be true if they were true together.
        let go_leads = terms(&go) == 2;
        assert!(!(go_leads && second.leadership.is_leading()));
        go_leads
    })
    .await;
    assert!(matches!(second.outcome().await, Err(Lost::Expired { .. })));
    assert_eq!(spec(&env).await.lease_transitions, Some(3));
}
