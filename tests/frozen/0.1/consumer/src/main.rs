use greeter::{Greeting, reconcile};
use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop::manager::Manager;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let kube = kube::Client::try_default().await?;
    let manager = Manager::builder("greeter", kube).leader_election("greeter").build()?;
    let client = manager.client();
    manager.add(
        manager
            .controller::<Greeting>()
            .owns::<ConfigMap>()
            .reconcile(move |greeting, _cx| reconcile(greeting, client.clone())),
    )?;
    Ok(manager.run().await?)
}
