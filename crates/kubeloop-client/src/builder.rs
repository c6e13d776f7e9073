use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

use kubeloop_cache::Cache;
use kubeloop_core::{is_field_manager, is_namespace_name};
use kubeloop_wire::Discovery;

use crate::{
    Client, Error, Recorder, ValidationDirective,
    batches::Batches,
    client::{Options, Shared},
    ledger::Ledger,
    transport::{GiveUp, Transport},
};

const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// Configures a [`Client`].
#[must_use]
pub struct Builder {
    name: String,
    kube: kube_client::Client,
    cache: Option<Arc<dyn Cache>>,
    discovery: Option<Discovery>,
    namespaces: BTreeSet<String>,
    read_your_writes: bool,
    cache_wait: Duration,
    request_timeout: Duration,
    max_decoded_bytes: usize,
    give_up: Option<GiveUp>,
    validation: Option<ValidationDirective>,
}

impl Builder {
    pub(crate) fn new(name: &str, kube: kube_client::Client) -> Self {
        Self {
            name: name.into(),
            kube,
            cache: None,
            discovery: None,
            namespaces: BTreeSet::new(),
            read_your_writes: true,
            cache_wait: Duration::from_secs(1),
            request_timeout: Duration::from_secs(60),
            max_decoded_bytes: kubeloop_wire::MAX_DECODED_BYTES,
            give_up: None,
            validation: None,
        }
    }

    /// Reads the kinds that are watched in `cache` from there. Without one, every read is live.
    pub fn cache(self, cache: impl Cache) -> Self {
        Self { cache: Some(Arc::new(cache)), ..self }
    }

    /// Shares a discovery cache, usually [that of the cache](kubeloop_cache::InformerCache::discovery).
    pub fn discovery(self, discovery: Discovery) -> Self {
        Self { discovery: Some(discovery), ..self }
    }

    /// Confines the client to this namespace. Repeat it for more.
    ///
    /// A read or write in any other fails with [`Error::OutsideNamespaces`], and a list without a
    /// namespace covers just these. Cluster-scoped kinds and the [`Recorder`] are not affected.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespaces.insert(namespace.into());
        self
    }

    /// Whether cached reads wait for this client's writes. On by default.
    pub fn read_your_writes(self, read_your_writes: bool) -> Self {
        Self { read_your_writes, ..self }
    }

    /// How long a read waits for the cache to catch up before it asks the server. The default is
    /// one second, and the most is an hour.
    pub fn cache_wait(self, cache_wait: Duration) -> Self {
        Self { cache_wait, ..self }
    }

    /// The deadline of each request, with its retries after a 429. The default is the server's own
    /// limit, 60 s, and the most is an hour. Discovery and Events have deadlines of their own.
    pub fn request_timeout(self, request_timeout: Duration) -> Self {
        Self { request_timeout, ..self }
    }

    /// Bounds the memory that one object or subresource from the server may take once it is decoded. A
    /// larger one is an [`Error::Decode`]. The default is 128 MiB. A cache has a setting of its own.
    ///
    /// Raising it also raises, in proportion, the limits on an object's labels and on an error's causes.
    pub fn max_decoded_bytes(self, bytes: usize) -> Self {
        Self { max_decoded_bytes: bytes, ..self }
    }

    /// Ends the retries after a 429 early. `until` is called when a request is first throttled, and once
    /// its future completes, that request fails with its last answer rather than wait. A manager uses
    /// this to stop promptly.
    // Hidden: for the manager, which alone knows when the program is stopping.
    #[doc(hidden)]
    pub fn retry_until<F>(self, until: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self { give_up: Some(Arc::new(move || Box::pin(until()))), ..self }
    }

    /// What the server does about unknown fields in a write. By default it warns, which is logged.
    pub fn field_validation(self, validation: ValidationDirective) -> Self {
        Self { validation: Some(validation), ..self }
    }

    /// The client. It sends no request until it is used.
    ///
    /// # Errors
    /// If the name, a namespace or a duration cannot work.
    pub fn build(self) -> Result<Client, Error> {
        let refuse = |problem: &str| Err(Error::Usage(problem.into()));
        if self.request_timeout.is_zero() || self.request_timeout > MAX_TIMEOUT {
            return refuse("the setting `request_timeout` must be above zero and at most an hour");
        } else if self.cache_wait > MAX_TIMEOUT {
            return refuse("the setting `cache_wait` must be at most an hour");
        } else if let Some(name) = self.namespaces.iter().find(|name| !is_namespace_name(name)) {
            return refuse(&format!("{name:?} is not a namespace name"));
        }
        let options = Options {
            field_manager: field_manager(&self.name)?,
            live: false,
            dry_run: false,
            force: true,
            observer: None,
            tracks_reads: false,
        };
        let shared = Shared {
            discovery: self.discovery.unwrap_or_else(|| Discovery::new(self.kube.clone())),
            recorder: Recorder::giving_up(&self.name, self.kube.clone(), self.give_up.clone()),
            transport: Transport::new(self.kube, self.request_timeout, self.give_up)
                .decoding_within(self.max_decoded_bytes),
            ledger: Ledger::default(),
            batches: Batches::new(self.request_timeout),
            fallbacks: Default::default(),
            stalls: Default::default(),
            hidden_children: Default::default(),
            selectable: Default::default(),
            sent_nulls: Default::default(),
            namespaces: self.namespaces,
            read_your_writes: self.read_your_writes,
            cache_wait: self.cache_wait,
            validation: self.validation,
        };
        Ok(Client { shared: Arc::new(shared), cache: self.cache, options })
    }
}

pub(crate) fn field_manager(name: &str) -> Result<Arc<str>, Error> {
    if !is_field_manager(name) {
        let rule = "it must be 1 to 128 bytes of printable text";
        return Err(Error::Usage(format!("{name:?} cannot name a field manager: {rule}")));
    }
    Ok(name.into())
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("name", &self.name).finish_non_exhaustive()
    }
}
