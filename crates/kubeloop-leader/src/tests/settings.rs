use super::*;

#[tokio::test]
async fn each_bad_setting_is_refused_by_name() {
    let good = || Server::new().elector("a");
    let timed = |lease, deadline, retry| {
        good().lease_duration(lease).renew_deadline(deadline).retry_period(retry)
    };
    let cases = [
        (good().retry_period(Duration::ZERO), "retry_period"),
        (good().retry_period(Duration::MAX), "renew_deadline"),
        (good().renew_deadline(ms(2400)), "renew_deadline"),
        (good().renew_deadline(secs(15)), "lease_duration"),
        (good().renew_deadline(Duration::MAX), "lease_duration"),
        (good().lease_duration(Duration::ZERO), "lease_duration"),
        (good().lease_duration(ms(15_500)), "lease_duration"),
        (good().lease_duration(secs(1 << 31)), "lease_duration"),
        (timed(secs(1), ms(500), ms(100)), "lease_duration"),
        (timed(secs(2), ms(1500), secs(1)), "lease_duration"),
        (good().namespace(""), "namespace"),
        (good().namespace("a/b"), "namespace"),
        (good().field_manager(""), "field_manager"),
        (good().field_manager("a\nb"), "field_manager"),
        (good().identity(""), "identity"),
        (good().identity("x".repeat(1025)), "identity"),
    ];
    for (builder, setting) in cases {
        let error = builder.build().unwrap_err();
        assert_eq!(error.setting(), setting, "{error}");
        assert!(error.to_string().contains(setting), "{error}");
    }
    assert!(timed(secs(2), ms(1500), ms(500)).build().is_ok());
}

#[tokio::test]
async fn names_follow_the_servers_rule_and_default_identities_differ() {
    let build = |name: &str| Elector::builder(name, Server::new().client()).build();
    for name in ["", "Web", "-a", "a-", "a..b", "..", "a/b", "a?b", "a b", &"a".repeat(254)] {
        assert_eq!(build(name).unwrap_err().setting(), "name", "{name:?}");
    }
    let [a, b] = ["80807133.shop.example", &"a".repeat(253)].map(|name| build(name).unwrap());
    assert_ne!(a.leadership().identity(), b.leadership().identity());
}
