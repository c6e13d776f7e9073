//! A mutator and a validator of Tickets, with certificates that the replicas keep themselves.

use anyhow::Result;
use kubeloop::{
    prelude::*,
    webhook::{Hook, Rejection, Review, SelfManaged, WebhookServer, Webhooks},
};

use super::ANY_PORT;
use crate::{
    kinds::{NAMESPACE, Ticket},
    timing::*,
};

/// Returns the port.
pub(super) fn serve(manager: &Manager, kube: kube::Client) -> Result<u16> {
    let webhooks = Webhooks::builder("soak", NAMESPACE);
    let webhooks = webhooks.hook(Hook::mutator(stamp)).hook(Hook::validator(check)).build()?;
    let certificates = SelfManaged::new(kube, &webhooks)
        .host("127.0.0.1")
        .lifetimes(CA_LIFETIME, CERTIFICATE_LIFETIME)
        .rotation_delays(SWITCH_AFTER, RETIRE_AFTER)
        .build()?;
    let server = WebhookServer::bind(ANY_PORT, &webhooks, certificates)?.drain(DRAIN);
    let port = server.addr().port();
    manager.serve_webhooks(server)?;
    Ok(port)
}

async fn stamp(mut ticket: Ticket, _: Review<Ticket>) -> Result<Ticket, Rejection> {
    ticket.spec.stamp = Some(ticket.spec.value);
    Ok(ticket)
}

async fn check(ticket: Ticket, _: Review<Ticket>) -> Result<(), Rejection> {
    match ticket.spec.value {
        0.. => Ok(()),
        _ => Err(Rejection::invalid("spec.value", "must not be negative")),
    }
}
