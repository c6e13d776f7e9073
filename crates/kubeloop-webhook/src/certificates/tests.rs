use std::{fs, time::Duration};

use serde_json::{Value, json};

use super::{
    destination::Destinations,
    keys::{self, Keys, Phase, Policy},
    pki::{Authority, Cert},
    *,
};

const DAY: Duration = Duration::from_secs(86_400);

fn policy(hosts: &[&str]) -> Policy {
    Policy {
        hosts: hosts.iter().map(|&it| it.into()).collect(),
        ca_life: 3000 * DAY,
        leaf_life: 300 * DAY,
    }
}

fn next(keys: &Keys, served: &Keys, now: SystemTime, has_waited: bool) -> Option<Keys> {
    keys.next(served, &policy(&["a.b.svc"]), now, has_waited).unwrap()
}

fn first(now: SystemTime) -> Keys {
    next(&Keys::default(), &Keys::default(), now, false).unwrap()
}

fn leaf(keys: &Keys) -> Cert {
    Cert::all(&keys.chain).remove(0)
}

fn trusts(bundle: &Keys, served: &Keys, now: SystemTime) -> bool {
    let leaf = leaf(served);
    let mut cas = Cert::all(&bundle.bundle).into_iter();
    now < leaf.not_after && cas.any(|ca| now < ca.not_after && leaf.is_signed_by(&ca))
}

/// Writes until nothing is left to do, and gives the phases. A replica's leaf and an injected bundle
/// may each be one write behind, so neighbours must trust each other.
fn settle(secret: &mut Keys, mut served: Keys, now: SystemTime) -> Vec<Phase> {
    let mut phases = Vec::new();
    while let Some(written) = next(secret, &served, now, false).or(next(secret, &served, now, true))
    {
        assert!(trusts(&written, &served, now) && trusts(&served, &written, now), "{phases:?}");
        phases.push(written.phase(now));
        (*secret, served) = (written.clone(), written);
        assert!(phases.len() < 5, "{phases:?}");
    }
    phases
}

const ROTATION: [Phase; 3] = [Phase::Publishing, Phase::Retiring, Phase::Steady];

#[test]
fn over_the_years_leaves_and_cas_are_renewed_and_each_leaf_is_always_trusted() {
    let mut now = SystemTime::now();
    let mut keys = first(now);
    let (mut leaves, mut cas) = (0, 0);
    while cas < 2 {
        now = keys.renewal(now).unwrap();
        assert!(next(&keys, &keys, now - DAY, true).is_none());
        let before = keys.clone();
        match settle(&mut keys, before.clone(), now)[..] {
            [Phase::Steady] if keys.bundle == before.bundle => leaves += 1,
            ref phases => {
                assert!(phases == ROTATION && !trusts(&keys, &before, now));
                cas += 1;
            }
        }
    }
    assert_eq!(leaves, 18, "every 200 days, but for the two that a new CA replaced");
}

#[test]
fn whatever_is_lost_or_damaged_is_replaced_without_a_moment_of_distrust() {
    let now = SystemTime::now();
    let (good, other) = (first(now), first(now));
    let cases: [(Keys, &[Phase]); 6] = [
        (Keys::default(), &ROTATION),
        (Keys { ca_key: Vec::new(), ..good.clone() }, &ROTATION),
        (Keys { ca_key: other.ca_key, ..good.clone() }, &ROTATION),
        (Keys { bundle: good.bundle[..200].to_vec(), ..good.clone() }, &ROTATION),
        (Keys { chain: b"\xff".to_vec(), ..good.clone() }, &[Phase::Steady]),
        (Keys { key: other.key, ..good.clone() }, &[Phase::Steady]),
    ];
    for (case, (mut secret, phases)) in cases.into_iter().enumerate() {
        let alone = next(&secret, &Keys::default(), now, false).unwrap();
        assert!(trusts(&alone, &alone, now), "case {case}, for a replica that has just started");
        assert_eq!(settle(&mut secret, good.clone(), now), phases, "case {case}");
    }
}

#[test]
fn a_secret_that_keeps_being_deleted_does_not_grow() {
    let now = SystemTime::now();
    let mut served = first(now);
    for _ in 0..10 {
        served = next(&Keys::default(), &served, now, false).unwrap();
        assert!(Cert::all(&served.bundle).len() <= 4 && trusts(&served, &served, now));
    }
}

#[test]
fn replicas_with_different_hosts_agree_after_one_write() {
    let now = SystemTime::now();
    let (keys, other) = (first(now), policy(&["127.0.0.1", "::1"]));
    let both = keys.next(&keys, &other, now, false).unwrap().unwrap();
    assert_eq!(leaf(&both).hosts(), policy(&["a.b.svc", "127.0.0.1", "::1"]).hosts);
    assert!(next(&both, &both, now, false).is_none());
    assert!(both.next(&both, &other, now, false).unwrap().is_none());
}

#[test]
fn only_what_leads_to_this_installation_is_its_own() {
    let service = |namespace| json!({ "service": { "name": "a", "namespace": namespace } });
    let url = |authority| json!({ "url": format!("https://{authority}/convert") });
    let deployed = Destinations::new(&service("b"), policy(&["a.b.svc", "a.c.svc", "::1"]).hosts);
    let local = Destinations::new(&url("127.0.0.1:1"), policy(&["127.0.0.1"]).hosts);
    for (config, expected) in [
        (service("b"), [true, false]),
        (service("c"), [true, false]),
        (service("other"), [false, false]),
        (url("a.b.svc"), [true, false]),
        (url("[0::1]"), [true, false]),
        (url("127.0.0.1:1"), [false, true]),
        (url("127.0.0.1:2"), [false, false]),
    ] {
        assert_eq!([&deployed, &local].map(|it| it.contains(&config)), expected, "{config}");
    }
}

/// Every later release must go on from this Secret. Its keys protect nothing.
#[test]
fn format_1_is_read() {
    let secret: Value = include_str!("format-1.json").parse().unwrap();
    let keys = Keys::of(&secret);
    let now = leaf(&keys).not_after - 299 * DAY;
    assert!(
        keys::foreign(&secret).is_none() && next(&keys, &Keys::default(), now, false).is_none()
    );
    assert_eq!(keys.to_secret(now), secret);
    assert_eq!(settle(&mut keys.clone(), keys, now), ROTATION[1..]);

    for (name, value) in
        [("kubeloop/certificates", r#"{"v":2}"#), ("cert-manager.io/certificate-name", "a")]
    {
        assert!(
            keys::foreign(&json!({ "metadata": { "annotations": { name: value } } })).is_some()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn files_are_reloaded_and_a_bad_pair_keeps_the_last_good_one() {
    let (folder, now) = (tempfile::tempdir().unwrap(), SystemTime::now());
    let authority = Authority::generate(now, 1000 * DAY).unwrap();
    let issue = |from, days: u32| authority.issue(policy(&["a"]).hosts, from, days * DAY).unwrap();
    let [old, new, expired] = [issue(now, 1), issue(now, 2), issue(now - 2 * DAY, 1)];
    let certificates = Certificates::from_folder(folder.path());
    let keeper = certificates.clone();
    tokio::spawn(async move { keeper.keep_current().await });
    let served_after = async |chain: &str, key: &str| {
        fs::write(folder.path().join("tls.crt"), chain).unwrap();
        fs::write(folder.path().join("tls.key"), key).unwrap();
        tokio::time::sleep(files::INTERVAL * 3 / 2).await;
        *certificates.0.served.expiry.borrow()
    };

    assert_eq!(served_after("", "").await, None);
    assert!(!certificates.is_usable());
    assert_eq!(served_after(&old.0.pem(), &old.1).await, Some(old.0.not_after));
    for (chain, key) in [
        (new.0.pem(), &old.1),
        (new.0.pem()[..300].into(), &new.1),
        (expired.0.pem(), &expired.1),
        (new.0.pem() + &"\n".repeat(1 << 20), &new.1),
    ] {
        assert_eq!(served_after(&chain, key).await, Some(old.0.not_after));
    }
    let from_windows = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    let served = served_after(&from_windows(&new.0.pem()), &from_windows(&new.1)).await;
    assert!(served == Some(new.0.not_after) && certificates.is_usable());
}
