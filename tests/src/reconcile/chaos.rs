//! The whole path, on several threads: many owners converge through delayed events, lost responses,
//! relists and foreign writes.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kubeloop_envtest::proxy::Fault;

use super::*;

const SOURCES: u32 = 10;

/// The child holds the version of the Secret that the size picks.
async fn mirror(widget: Arc<Widget>, client: Client) -> Result<(), Error> {
    let key = ObjectKey::of(&widget).sibling(&(widget.spec.size % SOURCES).to_string());
    let children = client.children(&widget);
    if let Some(source) = client.get::<Secret>(&key).await? {
        children.apply(config_map(&widget.name_any(), &source.resource_version().unwrap())).await?;
    }
    children.prune().await?;
    Ok(())
}

async fn converges(owners: u32, faults: u32) {
    let (operator, mut rng) = (Operator::new().await, fastrand::Rng::with_seed(1));
    let (env, proxy) = (&operator.rig.env, &operator.rig.proxy);
    let operator = &operator;
    let put = async |n: u32| operator.put(&n.to_string(), n.into()).await;
    stream::iter(0..owners).for_each_concurrent(16, put).await;
    let running =
        operator.start(|it| it.reads_on_demand::<Secret>().manages::<ConfigMap>(), mirror);
    let (secrets, maps) = (env.api::<Secret>(), env.api::<ConfigMap>());
    let put_secret = async |name: String, value: u32| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"v": value.to_string()}});
        secrets.patch(&name, &PatchParams::apply("test"), &KubePatch::Apply(secret)).await.unwrap();
    };
    stream::iter(0..SOURCES).for_each(|n| put_secret(n.to_string(), 0)).await;

    let mut rules = Vec::new();
    for round in 1..=faults {
        let (owner, source) = (rng.u32(..owners).to_string(), rng.u32(..SOURCES).to_string());
        let watches =
            Select::watches().resource(rng.choice(["widgets", "secrets", "configmaps"]).unwrap());
        match rng.u8(..12) {
            0..3 => put_secret(source, round).await,
            3 => _ = secrets.delete(&source, &Default::default()).await,
            4..7 => operator.put(&owner, rng.i64(0..100)).await,
            7 => _ = maps.delete(&owner, &Default::default()).await,
            8 => rules.push(proxy.inject(&Select::writes(), Fault::lose_response().times(1))),
            9 => rules.push(proxy.delay_events(&watches, Duration::from_millis(rng.u64(..100)))),
            10 => rules.clear(),
            _ => _ = proxy.force_relist(&watches),
        }
    }
    drop(rules);

    let sources = secrets.list(&Default::default()).await.unwrap();
    let version =
        |size: u32| sources.iter().find(|it| it.name_any() == (size % SOURCES).to_string());
    let widgets = env.api::<Widget>().list(&Default::default()).await.unwrap();
    let wanted = widgets
        .iter()
        .filter_map(|it| Some((it.name_any(), version(it.spec.size)?.resource_version()?)));
    let wanted = BTreeMap::from_iter(wanted);
    assert!(wanted.len() as u32 > owners / 4);
    eventually("the last owner's turn", async || operator.runs.lock().len() as u32 >= owners).await;
    eventually_eq("the children", wanted, async || {
        let maps = maps.list(&Default::default()).await.unwrap().into_iter();
        BTreeMap::from_iter(maps.map(|it| (it.name_any(), it.data.unwrap()["value"].clone())))
    })
    .await;
    running.stop().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_few_owners_converge_through_many_faults() {
    converges(30, 300).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_thousand_owners_converge() {
    converges(1_000, 20).await;
}
