//! Keeps a ConfigMap for each `Greeting`.

use std::{process::ExitCode, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop::{controller::Error, manager::Call, operator::Operator, prelude::*};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced, status = "Status")]
struct GreetingSpec {
    /// Whom to greet.
    to: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Status {
    observed_generation: Option<i64>,
}

async fn reconcile(greeting: Arc<Greeting>, client: Client) -> Result<Action, Error> {
    let mut config = ConfigMap::default();
    config.metadata.name = Some(greeting.name_any());
    config.data = Some([("text".into(), format!("Hello, {}", greeting.spec.to))].into());
    client.children(&greeting).apply(config).await?;

    let observed_generation = greeting.metadata.generation;
    client.modify_status(&greeting, |it| it.status = Some(Status { observed_generation })).await?;
    Ok(Action::done())
}

/// The watches, the roles and the other manifests all come from this.
fn operator() -> Operator {
    let operator = Operator::new(&env!("CARGO_PKG_NAME").replace('_', "-"), |manager| {
        let greetings = manager.controller::<Greeting>().calls::<Greeting>([Call::ModifyStatus]);
        Ok(manager.add(greetings.manages::<ConfigMap>().reconcile_with(reconcile))?)
    });
    operator.crd::<Greeting>()
}

#[tokio::main]
async fn main() -> ExitCode {
    operator().main().await
}

#[cfg(test)]
mod tests {
    use kubeloop_testkit::{Error, Explorer, Test};

    use super::*;

    fn greeting(to: &str) -> Greeting {
        Greeting::new("first", GreetingSpec { to: to.into() })
    }

    #[tokio::test]
    async fn the_config_map_is_created_and_repaired() -> Result<(), Error> {
        let test = Test::start(operator()).await?;
        test.apply(greeting("Ada")).await?;
        test.idle().await?;
        test.delete::<ConfigMap>("first").await?;
        test.idle().await?;
        let config = test.get::<ConfigMap>("first").await?.expect("it is back");
        assert_eq!(config.data.as_ref().unwrap()["text"], "Hello, Ada");
        Ok(())
    }

    #[tokio::test]
    async fn it_recovers_from_a_fault_at_any_write() -> Result<(), Error> {
        let scenario = Explorer::new(operator())
            .step(async |test| test.apply(greeting("Ada")).await)
            .step(async |test| test.apply(greeting("Grace")).await);
        scenario.run().await.map(drop)
    }
}
