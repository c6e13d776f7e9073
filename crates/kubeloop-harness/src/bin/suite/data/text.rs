//! Random names, identifiers and times.

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;

const TEAMS: &str = "payments search identity catalog checkout shipping billing analytics \
    messaging media inventory pricing fraud support growth ads reviews loyalty platform data maps \
    risk ledger mobile partner";
const NOUNS: &str = "order invoice booking profile cart coupon refund quote token event index \
    report route ticket thumbnail webhook audit export feed ranking address wallet tax stock";
const ROLES: &str = "api worker gateway indexer consumer scheduler frontend sync resolver";
const BACKENDS: &str = "database redis kafka s3 otel auth search ledger smtp flags cache queue";

pub(super) const DAY: i64 = 86_400;

pub(super) fn namespaces() -> Vec<String> {
    let stages = |team| ["prod", "staging"].map(|stage| format!("{team}-{stage}"));
    TEAMS.split(' ').flat_map(stages).collect()
}

pub(super) fn pick<'a, T>(rng: &mut Rng, choices: &'a [T]) -> &'a T {
    &choices[rng.usize(..choices.len())]
}

fn word(rng: &mut Rng, words: &'static str) -> &'static str {
    pick::<&str>(rng, &words.split(' ').collect::<Vec<_>>())
}

pub(super) fn app(rng: &mut Rng) -> String {
    format!("{}-{}", word(rng, NOUNS), word(rng, ROLES))
}

/// The name and value of an environment variable.
pub(super) fn setting(rng: &mut Rng, namespace: &str) -> (String, String) {
    let (backend, noun) = (word(rng, BACKENDS), word(rng, NOUNS));
    let host = format!("{backend}-{noun}.{namespace}.svc.cluster.local");
    let (name, value) = match rng.u8(..8) {
        0 => ("URL", format!("https://{host}:{}/v{}", rng.u16(2000..9999), rng.u8(1..4))),
        1 => ("HOST", host),
        2 => ("TOPIC", format!("{namespace}-{noun}-{}", hex(rng, 8))),
        3 => ("ENABLED", rng.bool().to_string()),
        4 => ("REGION", word(rng, "eu-west-1 us-east-2 ap-south-1").into()),
        5 => ("CLIENT_ID", uid(rng)),
        6 => ("TIMEOUT_MS", rng.u16(2..5000).to_string()),
        _ => ("POOL_SIZE", rng.u8(2..).to_string()),
    };
    (format!("{backend}_{noun}_{name}").to_uppercase(), value)
}

/// Like the end of a generated name.
pub(super) fn suffix(rng: &mut Rng, len: usize) -> String {
    (0..len).map(|_| char::from(*pick(rng, b"bcdfghjklmnpqrstvwxz2456789"))).collect()
}

pub(super) fn hex(rng: &mut Rng, len: usize) -> String {
    (0..len).map(|_| rng.digit(16)).collect()
}

pub(super) fn uid(rng: &mut Rng) -> String {
    uuid::Builder::from_random_bytes(rng.u128(..).to_le_bytes()).into_uuid().to_string()
}

/// A moment within two months, in Unix seconds.
pub(super) fn moment(rng: &mut Rng) -> i64 {
    1_760_000_000 + rng.i64(0..60 * DAY)
}

pub(super) fn time(moment: i64) -> String {
    Timestamp::from_second(moment).expect("moments are recent").to_string()
}
