//! Keeps a ConfigMap for each `Greeting`.

use std::{process::ExitCode, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kubeloop::webhook::{Hook, Rejection, Review};
use kubeloop::{controller::Error, manager::Call, operator::Operator, prelude::*};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced, status = "Status")]
struct GreetingSpec {
    /// Whom to greet.
    to: String,
    /// A ConfigMap whose `hello` is the word to greet with.
    phrases: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, kube::KubeSchema)]
#[serde(rename_all = "camelCase")]
struct Status {
    observed_generation: Option<i64>,
    // Without the merge strategy, two appliers would overwrite each other's conditions.
    #[serde(default)]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    conditions: Vec<Condition>,
}

/// The word to greet with, or `None` if the Greeting's phrases lack it.
async fn hello(greeting: &Greeting, client: &Client) -> Result<Option<String>, Error> {
    let Some(name) = &greeting.spec.phrases else { return Ok(Some("Hello".into())) };
    let phrases = client.get::<ConfigMap>(&ObjectKey::of(greeting).sibling(name)).await?;
    Ok(phrases.and_then(|it| it.data.as_ref()?.get("hello").cloned()))
}

async fn reconcile(greeting: Arc<Greeting>, client: Client) -> Result<Action, Error> {
    let children = client.children(&greeting);
    let ready = if let Some(hello) = hello(&greeting, &client).await? {
        let mut config = ConfigMap::default();
        config.metadata.name = Some(greeting.name_any());
        config.data = Some([("text".into(), format!("{hello}, {}", greeting.spec.to))].into());
        children.apply(config).await?;
        children.condition("Ready")
    } else {
        NewCondition::new("Ready", false, "PhraseMissing")
    };
    children.prune().await?;

    let observed_generation = greeting.metadata.generation;
    let report = |greeting: &mut Greeting| {
        let status = greeting.status.get_or_insert_default();
        status.observed_generation = observed_generation;
        status.conditions.set_condition(ready.clone().observed_generation(observed_generation));
    };
    client.modify_status(&greeting, report).await?;
    Ok(Action::done())
}

async fn validate(greeting: Greeting, _: Review<Greeting>) -> Result<(), Rejection> {
    if greeting.spec.phrases == Some(greeting.name_any()) {
        return Err(Rejection::invalid("spec.phrases", "must differ from the Greeting's name"));
    }
    Ok(())
}

/// The watches, the roles and the other manifests all come from this.
fn operator() -> Operator {
    let operator = Operator::new(&env!("CARGO_PKG_NAME").replace('_', "-"), |manager| {
        let greetings = manager.controller::<Greeting>().calls::<Greeting>([Call::ModifyStatus]);
        let greetings = greetings.reads::<ConfigMap>();
        Ok(manager.add(greetings.manages::<ConfigMap>().reconcile_with(reconcile))?)
    });
    let operator = operator.webhooks(|webhooks, _| Ok(webhooks.hook(Hook::validator(validate))));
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
        Greeting::new("first", GreetingSpec { to: to.into(), phrases: None })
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

    fn greeting_with(phrases: &str) -> Greeting {
        Greeting::new("first", GreetingSpec { to: "Ada".into(), phrases: Some(phrases.into()) })
    }

    #[tokio::test]
    async fn the_config_map_follows_its_phrases() -> Result<(), Error> {
        let test = Test::start(operator()).await?;
        let mut french = ConfigMap::default();
        french.metadata.name = Some("french".into());
        french.data = Some([("hello".into(), "Bonjour".into())].into());
        test.apply(french).await?;
        test.apply(greeting_with("french")).await?;
        test.idle().await?;
        let config = test.get::<ConfigMap>("first").await?.expect("it was applied");
        assert_eq!(config.data.as_ref().unwrap()["text"], "Bonjour, Ada");

        test.delete::<ConfigMap>("french").await?;
        test.idle().await?;
        assert!(test.get::<ConfigMap>("first").await?.is_none());
        let greeting = test.get::<Greeting>("first").await?.expect("it still exists");
        let ready = greeting.status.as_ref().and_then(|it| it.conditions.condition("Ready"));
        assert_eq!(ready.unwrap().reason, "PhraseMissing");
        Ok(())
    }

    #[tokio::test]
    async fn a_greeting_cannot_be_its_own_phrases() -> Result<(), Error> {
        let test = Test::start(operator()).await?;
        let error = test.apply(greeting_with("first")).await.unwrap_err();
        assert!(error.to_string().contains("spec.phrases"), "{error}");
        Ok(())
    }

    #[tokio::test]
    async fn it_recovers_from_a_fault_at_any_write() -> Result<(), Error> {
        let scenario = Explorer::new(operator())
            .step(async |test| test.apply(greeting("Ada")).await)
            .step(async |test| test.apply(greeting_with("missing")).await)
            .step(async |test| test.apply(greeting("Grace")).await);
        scenario.run().await.map(drop)
    }
}
