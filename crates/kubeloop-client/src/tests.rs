use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop_cache::Selection;
use kubeloop_core::ObjectKey;
use kubeloop_informer::Informer;

use crate::{Client, Error, Lifecycle, Patch};

/// Compiles only if a reconcile that uses every operation can move between threads.
fn _futures_are_send(client: Client, informer: Informer<ConfigMap>, object: Arc<ConfigMap>) {
    tokio::spawn(async move {
        let key = ObjectKey::of(&*object);
        client.get::<ConfigMap>(&key).await?;
        client.get_from(&informer, &key).await?;
        client.list::<ConfigMap>(&Selection::new()).await?;
        client.update(&client.create(&*object).await?).await?;
        client.patch::<ConfigMap>(&key, Patch::merge(().into())).await?;
        let applied = client.apply(&*object).await?;
        client.modify_status(&applied, |it| it.data = None).await?;
        client.create_or_update(ConfigMap::default(), |_| Ok(())).await?;
        client.delete::<ConfigMap>(&key).await?;
        if let Lifecycle::Deleting(cleanup) = client.finalizer(&object, "a/b").await? {
            cleanup.finish().await?;
        }
        client.recorder().stop().await;
        Ok::<_, Error>(())
    });
}
