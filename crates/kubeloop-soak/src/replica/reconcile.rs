//! The two reconcilers: one keeps an Order's children, and one stands in for the garbage collector.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Preconditions};
use kubeloop::{
    client::{DeleteParams, Written},
    controller::Error,
    prelude::*,
};

use super::WOKE;
use crate::{
    journal::{Entry, Outcome, State, version},
    kinds::{DOOMED, FINALIZER, Gadget, NAMESPACE, OWNER_LABEL, Order, OrderStatus},
};

pub(super) fn gadget_key(order: &Order) -> ObjectKey {
    ObjectKey::namespaced(NAMESPACE, &order.spec.gadget)
}

pub(super) fn owner_key(child: &ConfigMap) -> Option<ObjectKey> {
    Some(ObjectKey::namespaced(NAMESPACE, &child.owner_references().first()?.name))
}

/// Journals the end of a run, however it ends.
struct Running(String, Outcome);

impl Drop for Running {
    fn drop(&mut self) {
        Entry::Finished { name: std::mem::take(&mut self.0), outcome: self.1 }.record();
    }
}

pub(super) async fn order(order: Arc<Order>, cx: Context, client: Client) -> Result<Action, Error> {
    Entry::Started { name: order.name_any(), woke: WOKE.get() }.record();
    let mut running = Running(order.name_any(), Outcome::Dropped);
    read(&order.name_any(), std::slice::from_ref(&order));

    let observed = order.status.as_ref().and_then(|status| status.observed_generation);
    if cx.attempt() == 1 && observed != order.meta().generation {
        match order.spec.mischief.as_str() {
            "hang" => std::future::pending().await,
            "panic" => {
                running.1 = Outcome::Panicked;
                panic!("this Order asks for a panic");
            }
            _ => {}
        }
    }
    let outcome = converge(order, &client).await;
    running.1 = if outcome.is_ok() { Outcome::Succeeded } else { Outcome::Failed };
    outcome.map(|()| Action::done())
}

async fn converge(order: Arc<Order>, client: &Client) -> Result<(), Error> {
    let (name, uid) = (order.name_any(), order.uid().unwrap_or_default());
    if name == DOOMED {
        return Err("this Order always fails".into());
    }
    let children = async || {
        let selection = Selection::new().labels(format!("{OWNER_LABEL}={uid}").parse()?);
        let children = client.list::<ConfigMap>(&selection.namespace(NAMESPACE)).await?;
        read(&uid, &children);
        Ok::<_, Error>(children)
    };
    let order = match client.finalizer(&order, FINALIZER).await? {
        Lifecycle::Live(live) => {
            if version(&*live) != version(&*order) {
                wrote(&name, &*live);
            }
            live
        }
        Lifecycle::Deleting(cleanup) => {
            for child in children().await? {
                delete(client, &child, false).await?;
                deleted(&uid, &*child);
            }
            cleanup.finish().await?;
            deleted(&name, &*order);
            return Ok(());
        }
        Lifecycle::Released => return Ok(()),
    };

    let gadget = client.get::<Gadget>(&gadget_key(&order)).await?;
    let size = gadget.map_or("none".into(), |gadget| gadget.spec.value.to_string());
    let mut slots = BTreeMap::new();
    for child in children().await? {
        let slot: u32 =
            child.data.as_ref().and_then(|it| it.get("slot")).ok_or("no slot")?.parse()?;
        let duplicate = slots.contains_key(&slot);
        if duplicate || slot >= order.spec.copies {
            delete(client, &child, duplicate).await?;
            deleted(&uid, &*child);
        } else {
            slots.insert(slot, child);
        }
    }

    let mut names = Vec::new();
    for slot in 0..order.spec.copies {
        let data = [
            ("slot", slot.to_string()),
            ("value", order.spec.value.to_string()),
            ("size", size.clone()),
        ];
        let data = Some(data.map(|(key, value)| (key.to_owned(), value)).into());
        names.push(match slots.get(&slot) {
            Some(child) => {
                modified(&uid, &client.modify(child, |it| it.data.clone_from(&data)).await?);
                child.name_any()
            }
            None => create(client, &order, slot, data).await?,
        });
    }
    let status = OrderStatus { observed_generation: order.meta().generation, children: names };
    modified(&name, &client.modify_status(&order, |it| it.status = Some(status.clone())).await?);
    Ok(())
}

/// A create whose response was lost can leave a child behind after its Order's finalizer has run.
pub(super) async fn orphan(child: Arc<ConfigMap>, client: Client) -> Result<Action, Error> {
    let key = owner_key(&child).ok_or("a child without an owner")?;
    let is_owned = async |client: &Client| {
        let owner = client.get::<Order>(&key).await?;
        Ok::<_, Error>(owner.is_some_and(|owner| child.is_controlled_by(&*owner)))
    };
    if !is_owned(&client).await? && !is_owned(&client.live()).await? {
        delete(&client, &child, false).await?;
    }
    Ok(Action::done())
}

/// Returns the generated name.
async fn create(
    client: &Client,
    order: &Order,
    slot: u32,
    data: Option<BTreeMap<String, String>>,
) -> Result<String, Error> {
    let scope = order.uid().unwrap_or_default();
    let metadata = ObjectMeta {
        generate_name: Some(format!("{}-", order.name_any())),
        namespace: order.namespace(),
        labels: Some([(OWNER_LABEL.into(), scope.clone())].into()),
        ..ObjectMeta::default()
    };
    let mut child = ConfigMap { metadata, data, ..ConfigMap::default() };
    child.set_controller(order)?;
    let child = client.create(&child).await?;
    wrote(&scope, &child);
    Entry::Created { scope, slot, uid: child.uid().unwrap_or_default() }.record();
    Ok(child.name_any())
}

async fn delete(client: &Client, child: &ConfigMap, duplicate: bool) -> Result<(), Error> {
    Entry::Deleting { uid: child.uid().unwrap_or_default(), duplicate }.record();
    let same = Preconditions { uid: child.uid(), resource_version: None };
    let params = DeleteParams::default().preconditions(same);
    client.delete_with::<ConfigMap>(&ObjectKey::of(child), &params).await?;
    Ok(())
}

fn read(scope: &str, objects: &[Arc<impl Resource>]) {
    let contents = objects.iter().map(|object| (object.name_any(), State::of(&**object))).collect();
    Entry::Read { scope: scope.into(), contents }.record();
}

fn modified(scope: &str, written: &Written<impl Resource>) {
    if !written.was_skipped() {
        wrote(scope, &***written);
    }
}

fn wrote(scope: &str, object: &impl Resource) {
    let (name, uid) = (object.name_any(), object.uid().unwrap_or_default());
    Entry::Wrote { scope: scope.into(), name, uid, version: version(object) }.record();
}

fn deleted(scope: &str, object: &impl Resource) {
    let (name, uid) = (object.name_any(), object.uid().unwrap_or_default());
    Entry::Deleted { scope: scope.into(), name, uid }.record();
}
