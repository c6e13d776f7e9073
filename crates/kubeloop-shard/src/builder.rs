//! A member's settings.

use std::{fmt, num::NonZeroU32, time::Duration};

use kube_client::Client;
use kubeloop_core::is_subdomain;
use kubeloop_leader::Elector;

use crate::{
    InvalidSetting, Layout, Member, Shard,
    api::{Api, GROUP_LABEL, MEMBER_FORMAT, MEMBER_LABEL},
    machine::Settings,
};

const SUBJECT: &str = "sharding";
const MAX_SETTLE_PERIOD: Duration = Duration::from_secs(3600);
/// About two round trips of a write.
pub(crate) const SPACING: Duration = Duration::from_millis(20);

/// Configures a [`Member`]. The timings, their defaults and their rules are an [`Elector`]'s.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    client: Client,
    group: String,
    /// Of this member's own Lease.
    lease_name: String,
    elector: kubeloop_leader::Builder,
    layout: Layout,
    settle_period: Duration,
    leader_lease: Option<String>,
    field_manager: String,
}

impl Builder {
    pub(crate) fn new(client: Client, group: String) -> Self {
        let lease_name = format!("{group}-{}", uuid::Uuid::new_v4().simple());
        Self {
            elector: Elector::builder(&lease_name, client.clone()).release(false),
            client,
            group,
            lease_name,
            layout: Layout::default(),
            settle_period: Duration::from_secs(10),
            leader_lease: None,
            field_manager: "kubeloop".into(),
        }
    }

    /// The namespace of the group's Leases. The default is the client's.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { elector: self.elector.namespace(namespace), ..self }
    }

    /// How keys are divided; by [`Layout::Key`] by default. Only members of one layout hold slots
    /// at a time.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// How long others wait for a renewal before they take this member's slots: whole seconds, 15 by
    /// default.
    pub fn lease_duration(self, duration: Duration) -> Self {
        Self { elector: self.elector.lease_duration(duration), ..self }
    }

    /// How long the member keeps trying a renewal before it gives up; 10 s by default.
    pub fn renew_deadline(self, deadline: Duration) -> Self {
        Self { elector: self.elector.renew_deadline(deadline), ..self }
    }

    /// The time between renewals, and before a failed request is repeated; 2 s by default.
    pub fn retry_period(self, period: Duration) -> Self {
        Self { elector: self.elector.retry_period(period), ..self }
    }

    /// How long the members must stay the same before one with more than its share releases slots;
    /// 10 s by default, and at most an hour.
    pub fn settle_period(self, settle_period: Duration) -> Self {
        Self { settle_period, ..self }
    }

    /// The name in the Leases' `managedFields`. The default is `kubeloop`.
    pub fn field_manager(self, name: impl Into<String>) -> Self {
        let field_manager = name.into();
        Self { elector: self.elector.field_manager(&field_manager), field_manager, ..self }
    }

    /// Keeps no slots while an unsharded replica holds the Lease of this name, in the same namespace.
    ///
    /// Sharded replicas must stand for that Lease, as [`Member::election_identity`]: only an election
    /// can take it from an unsharded leader that has died, and no slots start while it is missing.
    /// See also [`Member::recall`].
    // Hidden: for the manager, which alone has the other half: the note on the leader's Lease.
    #[doc(hidden)]
    pub fn leader_lease(self, name: impl Into<String>) -> Self {
        Self { leader_lease: Some(name.into()), ..self }
    }

    /// Takes the namespace, the timings and the identity from `elector`.
    // Hidden: a manager has one set of them for both of its Leases.
    #[doc(hidden)]
    pub fn like(self, elector: kubeloop_leader::Builder) -> Self {
        Self { elector: elector.renamed(&self.lease_name).release(false), ..self }
    }

    /// Checks the settings. Nothing is sent before [`Member::run`].
    ///
    /// # Errors
    ///
    /// A name is invalid, or a timing breaks the rules of [`kubeloop_leader::Builder::build`].
    pub fn build(self) -> Result<Member, InvalidSetting> {
        let Self {
            client,
            group,
            lease_name,
            layout,
            settle_period,
            leader_lease,
            field_manager,
            ..
        } = self;
        let invalid = |setting, problem| Err(InvalidSetting::of(SUBJECT, setting, problem));
        let rule = "lower-case letters, digits, and inner hyphens and dots";
        if !is_subdomain(&group) || group.len() > 63 {
            return invalid("name", format!("is {group:?}, and must be up to 63 {rule}"));
        }
        if let Some(name) = leader_lease.as_ref().filter(|name| !is_subdomain(name)) {
            return invalid("leader_lease", format!("is {name:?}, and must be up to 253 {rule}"));
        }
        if settle_period > MAX_SETTLE_PERIOD {
            let problem =
                format!("is {settle_period:?}, and must be at most {MAX_SETTLE_PERIOD:?}");
            return invalid("settle_period", problem);
        }
        let labels = vec![
            (GROUP_LABEL.into(), group.clone()),
            (MEMBER_LABEL.into(), format!("{MEMBER_FORMAT}{}", layout.name())),
        ];
        let elector =
            self.elector.membership(labels).build().map_err(|error| error.about(SUBJECT))?;

        let [lease_duration, retry_period, deadline] = elector.timings();
        let seconds = u32::try_from(lease_duration.as_secs()).ok().and_then(NonZeroU32::new);
        let settings = Settings {
            layout: layout.name(),
            lease_seconds: seconds.expect("the elector has checked it"),
            retry_period,
            settle_period,
            spacing: SPACING,
            has_leader_lease: leader_lease.is_some(),
        };
        let shard = Shard::new(&group, layout, lease_duration, Some(elector.leadership()));
        let namespace = elector.namespace().to_owned();
        let api = Api { client, namespace, group, leader_lease, field_manager, deadline };
        Ok(Member::new(api, settings, elector, lease_name, shard))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("group", &self.group)
            .field("layout", &self.layout)
            .field("lease", &self.elector)
            .finish_non_exhaustive()
    }
}
