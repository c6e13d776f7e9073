//! Leases that someone has damaged, and replicas that disagree.

use kubeloop::{controller::Phase, inspect::DebugPage, manager::Error};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{
    super::{Seen, until_ready},
    *,
};

const COUNT: usize = 20;

async fn two_replicas() -> (Env, Work, [Replica; 2]) {
    let (env, work) = (group("key").await, Work::default());
    create(&env, "long", COUNT).await;
    let [a, b] = [(); 2].map(|()| work.start(sharded(&env, env.client.clone())));
    work.until_divided(&env, &[&a, &b], COUNT).await;
    (env, work, [a, b])
}

#[tokio::test]
async fn a_newer_table_stops_the_work_and_a_damaged_or_deleted_one_is_rebuilt() {
    let recover = async |is_deleted: bool| {
        let (env, work, [a, b]) = two_replicas().await;
        if is_deleted {
            env.api::<Lease>().delete(TABLE, &Default::default()).await.unwrap();
        } else {
            write_table(&env, r#"{"v":2}"#).await;
            until_problem(&a.manager, "format 2").await;
            eventually_eq("the work", 0, async || work.running()).await;
            eventually_eq("the objects", 0, async || stored(&a.manager, "ConfigMap")).await;
            until_ready(&a.manager).await;
            assert!(overview(&a.manager).await.contains("the slot table has format 2"));
            write_table(&env, "{").await;
        }
        until_problem(&a.manager, "was rebuilt").await;
        eventually_eq("the work", 0, async || work.running()).await;
        work.until_divided(&env, &[&a, &b], COUNT).await;
        assert!(overview(&b.manager).await.contains("128 of 256 slots"));
        tokio::join!(a.running.stop(), b.running.stop());
    };
    tokio::join!(recover(false), recover(true));
}

async fn overview(manager: &Manager) -> String {
    let page = DebugPage::bind(any_port()).unwrap();
    let (addr, mut html) = (page.addr(), String::new());
    manager.add(page.task(manager)).unwrap();
    let mut stream = TcpStream::connect(addr).await.unwrap();
    let request = format!("GET / HTTP/1.1\r\nHost: {addr}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    within("the page", stream.read_to_string(&mut html)).await.unwrap();
    html
}

#[tokio::test]
async fn a_replica_whose_lease_is_deleted_aborts_its_work_and_fails() {
    let (env, work, [a, b]) = two_replicas().await;
    let identity = a.manager.leadership().unwrap().identity().replace("_sharded", "");
    let is_its = |it: &Lease| it.spec.as_ref().unwrap().holder_identity.as_ref() == Some(&identity);
    let leases = env.api::<Lease>();
    let lease = leases.list(&Default::default()).await.unwrap().into_iter().find(is_its).unwrap();
    leases.delete(&lease.name_any(), &Default::default()).await.unwrap();
    assert!(matches!(a.running.ended().await, Err(Error::Shard(_))));
    work.until_divided(&env, &[&b], COUNT).await;
    b.running.stop().await;
}

#[tokio::test]
async fn a_replica_with_another_layout_is_ready_and_waits_until_the_others_are_gone() {
    let (env, work, [a, b]) = two_replicas().await;
    let other = work.start(sharded(&env, env.client.clone()).shard_layout(Layout::Namespace));
    until_problem(&other.manager, r#"the layout "key""#).await;
    until_ready(&other.manager).await;
    a.running.stop().await;
    work.until_divided(&env, &[&b], COUNT).await;
    b.running.stop().await;
    work.until_all_run_on(&other, COUNT).await;
    other.running.stop().await;
}

#[tokio::test]
async fn a_replica_that_can_run_nothing_takes_no_slots() {
    let (env, kind) = (group("key").await, WidgetKind::fresh());
    let waiting = sharded(&env, env.client.clone()).if_missing(IfMissing::Wait).build().unwrap();
    let controller = waiting.controller_for(KindOf::<Widget>::dynamic(kind.gvk()));
    waiting.add(controller.reconcile(async |_, _| Ok(Action::done()))).unwrap();
    let running = Running::new(&waiting);
    within("its election", waiting.leadership().unwrap().elected()).await;
    let other = Work::default().start(sharded(&env, env.client.clone()));
    until_balanced(&[&other.manager]).await;
    kind.install(shared_plane()).await;
    until_balanced(&[&other.manager, &waiting]).await;
    tokio::join!(running.stop(), other.running.stop());
}

#[tokio::test]
async fn a_controller_that_is_not_divided_waits_for_the_lease() {
    for is_sharded in [false, true] {
        let env = group("key").await;
        env.put_config_map("map", "0").await;
        let start = async || {
            let builder = sharded(&env, env.client.clone()).sharding(is_sharded);
            let manager = builder.leader_election("test").warm_standby(true).build().unwrap();
            let (controller, seen) = (manager.controller::<ConfigMap>(), Seen::default());
            let controller = if is_sharded { controller.unsharded() } else { controller };
            manager.add(controller.reconcile(seen.recorder())).unwrap();
            let running = Running::new(&manager);
            until_ready(&manager).await;
            (manager, running, seen)
        };
        let (_, leading, _) = start().await;
        let (standby, running, seen) = start().await;
        assert_eq!(standby.inspect().controllers[0].phase, Phase::Standby);
        leading.stop().await;
        seen.until("map").await;
        running.stop().await;
    }
}

#[tokio::test]
async fn a_replica_joins_only_when_a_controller_that_can_work_is_added() {
    let (env, work) = (group("key").await, Work::default());
    let [empty, waiting] = [(); 2]
        .map(|()| sharded(&env, env.client.clone()).if_missing(IfMissing::Wait).build().unwrap());
    let controller = waiting.controller_for(KindOf::<Widget>::dynamic(WidgetKind::fresh().gvk()));
    waiting.add(controller.reconcile(async |_, _| Ok(Action::done()))).unwrap();
    let (first, second) = (Running::new(&empty), Running::new(&waiting));
    until_ready(&empty).await;
    let other = work.start(sharded(&env, env.client.clone()));
    until_balanced(&[&other.manager]).await;
    for manager in [&empty, &waiting] {
        manager.add(work.controller(manager, "late")).unwrap();
    }
    until_balanced(&[&other.manager, &empty, &waiting]).await;
    tokio::join!(first.stop(), second.stop(), other.running.stop());
}
