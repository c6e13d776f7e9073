//! An elector's settings.

use std::{fmt, time::Duration};

use kube_client::Client;
use kubeloop_core::{is_field_manager, is_namespace_name, is_subdomain};

use crate::{Elector, InvalidSetting, Leadership, lease::LeaseApi, timing::Timing};

const MAX_IDENTITY_BYTES: usize = 1024;

/// Configures an [`Elector`]. The default timings are client-go's.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    client: Client,
    name: String,
    namespace: Option<String>,
    identity: Option<String>,
    field_manager: String,
    timing: Timing,
    release: bool,
    member_labels: Option<Vec<(String, String)>>,
    is_sharded: bool,
}

impl Builder {
    pub(crate) fn new(client: Client, name: String) -> Self {
        let (timing, field_manager) = (Timing::default(), "kubeloop".into());
        let (namespace, identity, member_labels) = Default::default();
        Self {
            client,
            name,
            namespace,
            identity,
            field_manager,
            timing,
            release: true,
            member_labels,
            is_sharded: false,
        }
    }

    /// The Lease's namespace. The default is the client's, which in a Pod is the Pod's own.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// This replica's name in the Lease, of 1 to 1,024 bytes. The default is `<hostname>_<uuid>`.
    ///
    /// Two live replicas with one identity both lead.
    pub fn identity(mut self, identity: impl Into<String>) -> Self {
        self.identity = Some(identity.into());
        self
    }

    /// The name in the Lease's `managedFields`: 1 to 128 bytes of printable text. The default is
    /// `kubeloop`, and a manager gives its own name.
    pub fn field_manager(mut self, name: impl Into<String>) -> Self {
        self.field_manager = name.into();
        self
    }

    /// How long others wait for a renewal before they take over: whole seconds, 15 by default.
    pub fn lease_duration(mut self, duration: Duration) -> Self {
        self.timing.lease_duration = duration;
        self
    }

    /// How long the leader keeps trying a renewal before it gives up; 10 s by default.
    ///
    /// It gives up sooner if otherwise less than a second of the lease would remain.
    pub fn renew_deadline(mut self, deadline: Duration) -> Self {
        self.timing.renew_deadline = deadline;
        self
    }

    /// The time between renewals; 2 s by default. Candidates poll at 1 to 2.2 times this.
    pub fn retry_period(mut self, period: Duration) -> Self {
        self.timing.retry_period = period;
        self
    }

    /// Whether to free the Lease once the work has returned, so that a successor need not wait
    /// for it to expire. On by default. Turn it off if the work leaves anything running.
    pub fn release(mut self, release: bool) -> Self {
        self.release = release;
        self
    }

    /// Makes the Lease this replica's own, with these labels. Others take its absence for the end of
    /// the term, so once held it is never created again. It has no election metrics.
    // Hidden: for the members of `kubeloop-shard`.
    #[doc(hidden)]
    pub fn membership(mut self, labels: Vec<(String, String)>) -> Self {
        self.member_labels = Some(labels);
        self
    }

    /// The same settings for another Lease.
    // Hidden: as for `membership`.
    #[doc(hidden)]
    pub fn renamed(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Notes each of its terms on the Lease; see [`Leadership::terms_since_sharded`].
    // Hidden: for a sharded manager.
    #[doc(hidden)]
    pub fn sharded(self) -> Self {
        Self { is_sharded: true, ..self }
    }

    /// Checks the settings. Nothing is sent before [`Elector::run`].
    ///
    /// # Errors
    ///
    /// A name is invalid, or the timings break `lease_duration > renew_deadline > 1.2 ×
    /// retry_period` or `lease_duration > 1 s + 1.2 × retry_period`.
    pub fn build(self) -> Result<Elector, InvalidSetting> {
        let Self {
            client,
            name,
            namespace,
            identity,
            field_manager,
            timing,
            release,
            member_labels,
            is_sharded,
        } = self;
        timing.check()?;
        if !is_subdomain(&name) {
            let rule = "up to 253 lower-case letters, digits, and inner hyphens and dots";
            return Err(InvalidSetting::new("name", format!("is {name:?}, and must be {rule}")));
        }
        let namespace = namespace.unwrap_or_else(|| client.default_namespace().to_owned());
        if !is_namespace_name(&namespace) {
            let rule = "up to 63 lower-case letters, digits and inner hyphens";
            let problem = format!("is {namespace:?}, and must be {rule}");
            return Err(InvalidSetting::new("namespace", problem));
        }
        let identity = identity.unwrap_or_else(|| {
            format!("{}_{}", gethostname::gethostname().to_string_lossy(), uuid::Uuid::new_v4())
        });
        if !(1..=MAX_IDENTITY_BYTES).contains(&identity.len()) {
            let length = identity.len();
            let problem = format!("has {length} bytes, and must have 1 to {MAX_IDENTITY_BYTES}");
            return Err(InvalidSetting::new("identity", problem));
        }
        if !is_field_manager(&field_manager) {
            let problem =
                format!("is {field_manager:?}, and must be 1 to 128 bytes of printable text");
            return Err(InvalidSetting::new("field_manager", problem));
        }
        let mut api =
            LeaseApi::new(client, namespace, name, &field_manager, timing.request_deadline());
        (api.member_labels, api.is_sharded) = (member_labels, is_sharded);
        Ok(Elector::new(api, Leadership::new(identity), timing, release))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.name)
            .field("namespace", &self.namespace)
            .field("identity", &self.identity)
            .field("timing", &self.timing)
            .field("release", &self.release)
            .finish_non_exhaustive()
    }
}
