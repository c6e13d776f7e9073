//! Picks out the requests that the checker judges from those that a replica's proxy saw.

use std::time::Duration;

use kubeloop_envtest::proxy::{Proxy, Request, Select, Verb, http::Method};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    check::{Exchange, Purpose},
    clock,
    kinds::LEASE,
    layout,
};

/// A request that has no status after this long is taken never to get one.
const LONGEST_ANSWER: Duration = Duration::from_secs(70);

pub(super) struct Requests {
    replica: usize,
    is_sharded: bool,
    /// When the newest that has been looked at arrived.
    newest: Option<Instant>,
    /// A request's status is filled in later.
    unanswered: Vec<(Request, Purpose)>,
}

/// Whether to hold back the requests that may yet be answered.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Patience {
    Usual,
    /// Not the deletions, since what has been deleted is about to be judged.
    AtRest,
    None,
}

impl Requests {
    pub(super) fn new(replica: usize, is_sharded: bool) -> Self {
        Self { replica, is_sharded, newest: None, unanswered: Vec::new() }
    }

    /// Returns each request once.
    pub(super) fn take(&mut self, proxy: &Proxy, patience: Patience) -> Vec<Exchange> {
        let newest = self.newest;
        for request in proxy.requests(&Select::all().when(move |it| Some(it.received()) > newest)) {
            self.newest = Some(request.received());
            self.unanswered
                .extend(purpose(&request, self.replica, self.is_sharded).map(|it| (request, it)));
        }
        let is_over = |(request, purpose): &mut (Request, Purpose)| {
            request.status().is_some()
                || request.received().elapsed() > LONGEST_ANSWER
                || patience == Patience::None
                || (patience == Patience::AtRest && matches!(purpose, Purpose::Delete { .. }))
        };
        let time = clock::converter();
        let exchange = |(request, purpose): (Request, Purpose)| {
            let status = request.status().map(|status| status.as_u16());
            Exchange { purpose, at: time(request.received()), status }
        };
        self.unanswered.extract_if(.., is_over).map(exchange).collect()
    }
}

fn purpose(request: &Request, number: usize, is_sharded: bool) -> Option<Purpose> {
    let body = || serde_json::from_slice::<Value>(request.body()).unwrap_or_default();
    let resource = request.resource()?;
    match (request.verb(), resource) {
        (Verb::Write, "leases") => {
            let lease = body();
            let holder = lease["spec"]["holderIdentity"].as_str()?.trim_end_matches("_sharded");
            let is_leaders = lease["metadata"]["name"] == LEASE;
            let purpose = if is_leaders { Purpose::Renewal } else { Purpose::Membership };
            (holder == format!("replica-{number}")).then_some(purpose)
        }
        (Verb::Write, "outputs") if request.method() == Method::DELETE => {
            let key = format!("{}/{}", request.namespace()?, request.name()?);
            let uid = body()["preconditions"]["uid"].as_str().map(Into::into);
            Some(Purpose::Delete { report: layout::report_of(&key)?, key, uid })
        }
        (Verb::Write, "reports" | "outputs") => {
            Some(Purpose::Write { report: layout::report_of(request.name()?)? })
        }
        // The informers have no selector, and the client's own lists always have one.
        _ if request.query("labelSelector").or(request.query("fieldSelector")).is_some() => None,
        // After a claim of slots, this asks for the present version. It is no attempt to sync.
        (Verb::List, _) if is_sharded && request.query("limit").as_deref() == Some("1") => None,
        // The other kinds' watches also start afresh when namespaces and slots arrive.
        (
            verb @ (Verb::StreamingList | Verb::List | Verb::Watch),
            "orders" | "gadgets" | "configmaps",
        ) => Some(Purpose::Sync {
            resource: resource.into(),
            streaming: verb == Verb::StreamingList,
        }),
        _ => None,
    }
}
