//! What every later release must still compute and read. Never change these samples.

use kubeloop_core::ObjectKey;

use super::*;
use crate::table::Table;

const UID: &str = "7d5c1f0e-3b1a-4c59-9a55-0c2f6f1d8e42";
const FORMAT_1: &str = r#"{"v":1,"uid":"7d5c1f0e-3b1a-4c59-9a55-0c2f6f1d8e42","serial":7,"layout":"key","recalled":true,"members":{"1b9e0c4d-52f7-4e0a-8d36-6a1c9b7e2f10":{"slots":"0-126,200","seconds":15},"c40a77e2-9d18-4b63-b5f4-2e8d0a3c6b91":{"slots":"128-199","seconds":30,"leaving":true}}}"#;

#[test]
fn keys_have_their_recorded_slots() {
    let slot =
        |layout: Layout, namespace, name| layout.slot(&ObjectKey::new(namespace, name)).number();
    assert_eq!(slot(Layout::Key, Some("shop"), "web"), 228);
    assert_eq!(Slot::of("shop/web").number(), 228);
    assert_eq!(slot(Layout::Key, None, "web"), 139);
    assert_eq!(slot(Layout::Namespace, Some("default"), "web"), 212);
    assert_eq!(slot(Layout::Namespace, None, "default"), 212);
}

#[test]
fn similar_names_spread_evenly() {
    let mut counts = [0; 256];
    (0..25_600).for_each(|n| counts[usize::from(Slot::of(&format!("team-{n}")).number())] += 1);
    assert!(counts.iter().all(|count| (60..140).contains(count)), "{counts:?}");
}

#[test]
fn format_1_is_read_and_written() {
    let table = Table::parse(FORMAT_1, UID).unwrap();
    assert_eq!(table.free().to_string(), "127,201-255");
    assert_eq!((table.serial, table.layout.as_str(), table.recalled), (7, "key", true));
    assert_eq!(table.print(), FORMAT_1);
}

#[test]
fn anything_else_is_damaged_or_newer_and_is_not_quoted() {
    let edits = [
        ("0-126", "0-256"),
        ("0-126", "126-0"),
        ("0-126,200", ""),
        ("\"seconds\":15", "\"seconds\":0"),
        ("\"serial\":7", "\"serial\":\"secret\""),
        ("\"v\":1", "\"v\":0"),
        ("\"v\":1,", ""),
        ("7d5c", "0000"),
        ("}}}", "}}"),
    ];
    for (from, to) in edits {
        let problem = Table::parse(&FORMAT_1.replace(from, to), UID).unwrap_err();
        assert!(matches!(problem, Blocked::DamagedTable { .. }), "{to}: {problem}");
        assert!(!problem.to_string().contains("secret"));
    }
    assert_eq!(Table::parse(r#"{"v":2,"members":7}"#, UID), Err(Blocked::NewerTable { format: 2 }));
}

#[tokio::test(start_paused = true)]
async fn the_leases_have_their_recorded_labels() {
    let group = Group::default();
    let replica = group.join_with(Layout::Namespace, |builder| builder);
    group.balanced(&[&replica]).await;
    let labels = |name: &str| group.server.get(name)["metadata"]["labels"].clone();
    assert_eq!(labels(TABLE), json!({ "kubeloop/shard-group": "web" }));
    let expected =
        json!({ "kubeloop/shard-group": "web", "kubeloop/shard-member": "v1.namespace" });
    assert_eq!(labels(&replica.lease()), expected);
    let member = Member::builder("web", group.server.client()).build().unwrap();
    assert!(member.election_identity().ends_with("_sharded"));
}
