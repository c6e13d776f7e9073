//! Sends good and bad Tickets through the API server to each ready replica's webhooks in turn.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    core::v1::Secret,
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{from_value, json};
use tokio::time::{Instant, sleep};

use crate::{
    check::{Answer, Call},
    clock,
    journal::Ports,
    kinds::{GROUP, NAMESPACE, Ticket, TicketSpec},
    run::World,
    service::{self, Service},
};

const SECRET: &str = "soak-webhook-tls";
const GAP: Duration = Duration::from_millis(250);

pub(crate) struct Admission {
    service: Service,
    tickets: Api<Ticket>,
    secrets: Api<Secret>,
}

impl Admission {
    /// As an installer does, without a CA.
    pub(crate) async fn install(client: Client) -> Result<Self> {
        let service = Service::bind().await?;
        let url = service.url()?;
        let configuration = |verb: &str| {
            let rule = json!({"apiGroups": [GROUP], "apiVersions": ["v1"], "resources": ["tickets"], "operations": ["CREATE"]});
            json!({"metadata": {"name": format!("soak.{NAMESPACE}")}, "webhooks": [{
                "name": format!("{verb}.{GROUP}"),
                "admissionReviewVersions": ["v1"],
                "clientConfig": {"url": format!("{url}/{verb}-soak-example-com-v1-ticket")},
                "rules": [rule],
                "sideEffects": "None",
                "timeoutSeconds": 4,
            }]})
        };
        let params = PostParams::default();
        let mutating: MutatingWebhookConfiguration = from_value(configuration("mutate"))?;
        Api::all(client.clone()).create(&params, &mutating).await?;
        let validating: ValidatingWebhookConfiguration = from_value(configuration("validate"))?;
        Api::all(client.clone()).create(&params, &validating).await?;
        let tickets = Api::namespaced(client.clone(), NAMESPACE);
        Ok(Self { service, tickets, secrets: Api::namespaced(client, NAMESPACE) })
    }

    /// Makes the replicas bring in a new CA now.
    pub(crate) async fn discard_ca(&self) -> Result<()> {
        let patch = Patch::Merge(json!({"data": {"ca.key": null}}));
        self.secrets.patch(SECRET, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    pub(crate) async fn run(&self, world: &World, until: Instant) {
        let mut is_good = true;
        while Instant::now() < until {
            for replica in world.fleet.numbers() {
                if let Some(call) = self.call(world, replica, is_good).await {
                    world.checker.lock().called(&call);
                }
                sleep(GAP).await;
            }
            is_good = !is_good;
            self.note_certificates(world).await;
        }
    }

    /// Fails unless every replica is ready, admits a good Ticket and refuses a bad one.
    pub(crate) async fn check_all(&self, world: &World) -> Result<()> {
        for replica in world.fleet.numbers() {
            for is_good in [true, false] {
                let call = self.call(world, replica, is_good).await;
                let call = call.with_context(|| format!("replica {replica} is not ready"))?;
                ensure!(call.is_right(), "the webhooks of replica {replica}: {:?}", call.answer);
            }
        }
        self.note_certificates(world).await;
        Ok(())
    }

    /// `None` unless the replica is ready, and is still so after a call that has failed.
    async fn call(&self, world: &World, replica: usize, is_good: bool) -> Option<Call> {
        let ports = world.checker.lock().ports(replica)?;
        service::is_ready(ports).await.then_some(())?;
        let mut answer = self.send(ports, is_good).await;
        if let Answer::Failed(_) = answer {
            // The API server may have used a connection that the last call has just closed.
            sleep(GAP).await;
            service::is_ready(ports).await.then_some(())?;
            answer = self.send(ports, is_good).await;
        }
        if let Answer::Failed(_) = answer {
            service::is_ready(ports).await.then_some(())?;
        }
        Some(Call { replica, is_good, answer, at: clock::now() })
    }

    async fn send(&self, ports: Ports, is_good: bool) -> Answer {
        let value = if is_good { 1 } else { -1 };
        let ticket = Ticket::new("trial", TicketSpec { value, stamp: None });
        let params = PostParams { dry_run: true, ..PostParams::default() };
        let outcome = tokio::select! {
            outcome = self.tickets.create(&params, &ticket) => outcome,
            never = self.service.forward(ports) => match never {},
        };
        match outcome {
            Ok(ticket) => Answer::Admitted { is_stamped: ticket.spec.stamp == Some(value) },
            Err(kube::Error::Api(status)) => Answer::of_refusal(&status.message),
            Err(_) => Answer::NotAsked,
        }
    }

    async fn note_certificates(&self, world: &World) {
        let Ok(Secret { data: Some(data), .. }) = self.secrets.get(SECRET).await else { return };
        let digest = |name| {
            let mut hasher = DefaultHasher::new();
            data.get(name)?.0.hash(&mut hasher);
            Some(hasher.finish())
        };
        let calls = &mut world.checker.lock().calls;
        calls.certificates.extend(digest("tls.crt"));
        calls.authorities.extend(digest("ca.key"));
    }
}
