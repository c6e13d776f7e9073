//! Which objects to ask for, and in what form.

use crate::{
    Decoder, Error, Format, List, ListOptions, Watch, WatchStart,
    error::{Action, Cause},
    input::Input,
    json,
    limits::Limits,
    protobuf::{
        self,
        table::{self, Message},
    },
    request,
};
use http::{HeaderValue, header};
use kube_client::Client;
use kubeloop_core::ResourceInfo;
use std::time::Duration;

/// The API server's own limit on a request other than a watch.
const SERVER_TIMEOUT: Duration = Duration::from_secs(60);

/// How much longer than the server's timeout the client waits by default.
const GRACE: Duration = Duration::from_secs(10);

/// A selection of objects of one resource, to list or watch any number of times.
#[derive(Clone, Debug)]
#[must_use]
pub struct Query {
    resource: ResourceInfo,
    namespace: Option<String>,
    labels: String,
    fields: String,
    metadata_only: bool,
    keep_managed_fields: bool,
    protobuf: bool,
    idle_timeout: Option<Duration>,
    limits: Limits,
}

impl Query {
    /// Selects every object of `resource`, in all namespaces.
    pub fn new(resource: ResourceInfo) -> Self {
        Self {
            resource,
            namespace: None,
            labels: String::new(),
            fields: String::new(),
            metadata_only: false,
            keep_managed_fields: false,
            protobuf: true,
            idle_timeout: None,
            limits: Limits::DEFAULT,
        }
    }

    /// Selects one namespace, or all of them. A cluster-scoped resource ignores this.
    pub fn namespace(mut self, namespace: Option<&str>) -> Self {
        self.namespace = namespace.filter(|_| self.resource.is_namespaced()).map(str::to_owned);
        self
    }

    /// Sets the label selector, such as `app=web,tier!=cache`. An empty one selects everything.
    pub fn labels(mut self, selector: &str) -> Self {
        selector.clone_into(&mut self.labels);
        self
    }

    /// Sets the field selector, such as `spec.nodeName=a`. An empty one selects everything.
    pub fn fields(mut self, selector: &str) -> Self {
        selector.clone_into(&mut self.fields);
        self
    }

    /// Asks for nothing but each object's metadata. Off by default.
    pub fn metadata_only(mut self, metadata_only: bool) -> Self {
        self.metadata_only = metadata_only;
        self
    }

    /// Keeps `metadata.managedFields`, which are often half of an object. Off by default.
    pub fn keep_managed_fields(mut self, keep: bool) -> Self {
        self.keep_managed_fields = keep;
        self
    }

    /// Asks for protobuf where this crate can decode it: for built-in kinds, and for the metadata
    /// of any kind. On by default. See [`Error::needs_json`].
    pub fn protobuf(mut self, protobuf: bool) -> Self {
        self.protobuf = protobuf;
        self
    }

    /// Limits the wait for the response's headers, and every later wait for more bytes.
    ///
    /// The default is 10 s more than the server may take: 70 s for a list, and the watch's timeout
    /// plus 10 s for a watch. A healthy watch is usually silent for a minute between bookmarks, and
    /// some resources, such as Events, have no bookmarks at all.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = Some(timeout);
        self
    }

    /// Replaces [`MAX_DECODED_BYTES`](crate::MAX_DECODED_BYTES) for these objects.
    ///
    /// A larger figure also raises, in proportion, the limits on an object's labels and on the size
    /// and the causes of a refusal. A smaller one leaves those as they are.
    pub fn max_decoded_bytes(mut self, bytes: usize) -> Self {
        self.limits = Limits { decoded_bytes: bytes };
        self
    }

    /// Starts a list, and returns as soon as the server has accepted it.
    ///
    /// # Errors
    ///
    /// The server refused, could not be reached or stayed silent. There is only one attempt.
    pub async fn list(&self, client: &Client, options: ListOptions) -> Result<List, Error> {
        let action = self.action(Verb::List);
        match self.open(client, Verb::List, options.parameters(), SERVER_TIMEOUT).await {
            Ok(reader) => Ok(List::new(reader, action)),
            Err(cause) => Err(action.failed(cause)),
        }
    }

    /// Starts a watch with bookmarks, and returns as soon as the server has accepted it.
    ///
    /// The server closes it after `timeout`, which is rounded down to whole seconds, at least one.
    ///
    /// # Errors
    ///
    /// The server refused, could not be reached or stayed silent. There is only one attempt.
    pub async fn watch(
        &self,
        client: &Client,
        start: WatchStart,
        timeout: Duration,
    ) -> Result<Watch, Error> {
        // The server reads 0 as "no timeout", and its arithmetic overflows on huge values.
        let seconds = timeout.as_secs().clamp(1, u32::MAX.into());
        let mut parameters = start.parameters();
        parameters.push(("timeoutSeconds", seconds.to_string()));
        let action = self.action(Verb::Watch);
        match self.open(client, Verb::Watch, parameters, Duration::from_secs(seconds)).await {
            Ok(reader) => Ok(Watch::new(reader, action)),
            Err(cause) => Err(action.failed(cause)),
        }
    }

    async fn open(
        &self,
        client: &Client,
        verb: Verb,
        parameters: Parameters,
        server_timeout: Duration,
    ) -> Result<Reader, Cause> {
        let mut request = request::get(&self.uri(&parameters)?, &self.accept(verb))?;
        // kube names its tracing span after this extension.
        request.extensions_mut().insert(verb.as_str());
        if verb == Verb::Watch {
            // Newer servers compress streaming lists in a way that kube's gzip layer cannot read.
            let identity = HeaderValue::from_static("identity");
            request.headers_mut().insert(header::ACCEPT_ENCODING, identity);
        }
        let idle_timeout = self.idle_timeout.unwrap_or(server_timeout + GRACE);
        let (head, input) = request::open(client, request, idle_timeout, self.limits).await?;
        self.reader(Format::of(&head.headers)?, input)
    }

    fn reader(&self, format: Format, input: Input) -> Result<Reader, Cause> {
        let gvk = self.resource.gvk();
        match format {
            Format::Json => {
                let decoder = Decoder::json(gvk, self.limits);
                Ok(Reader::Json(json::Reader::new(input, decoder, self.keep_managed_fields)))
            }
            Format::Protobuf => {
                let unasked = || Cause::ContentType(format.media_type().to_owned());
                let message = self.message().ok_or_else(unasked)?;
                let decoder = Decoder::protobuf(gvk, message, self.limits);
                let keep = self.keep_managed_fields;
                Ok(Reader::Protobuf(protobuf::Reader::new(input, decoder, message, keep)))
            }
        }
    }

    /// What the objects are in protobuf, if that is to be asked for.
    fn message(&self) -> Option<&'static Message> {
        match (self.protobuf, self.metadata_only) {
            (false, _) => None,
            (true, true) => Some(table::metadata_only()),
            (true, false) => table::kind(self.resource.gvk()),
        }
    }

    fn uri(&self, parameters: &Parameters) -> Result<String, Cause> {
        let path = request::build_path(&self.resource, self.namespace.as_deref(), None, None)?;
        let selectors = [("labelSelector", &self.labels), ("fieldSelector", &self.fields)];
        let pairs = parameters.iter().map(|(name, value)| (*name, value)).chain(selectors);
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs.filter(|(_, value)| !value.is_empty()))
            .finish();
        Ok(if query.is_empty() { path } else { format!("{path}?{query}") })
    }

    fn accept(&self, verb: Verb) -> String {
        let json = Format::Json.media_type();
        let form = match verb {
            _ if !self.metadata_only => "",
            Verb::List => ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            Verb::Watch => ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        };
        let mut accept = format!("{json}{form}");
        if self.message().is_some() {
            accept = format!("{}{form},{accept}", Format::Protobuf.media_type());
        }
        if self.metadata_only {
            // An aggregated API may only be able to send whole objects.
            accept = format!("{accept},{json}");
        }
        accept
    }

    fn action(&self, verb: Verb) -> Action {
        let (verb, plural) = (verb.as_str(), self.resource.plural());
        let group = &self.resource.gvk().group;
        let (place, scope) = match &self.namespace {
            Some(namespace) => (format!(" in namespace {namespace}"), "in that namespace"),
            None => (String::new(), "cluster-wide"),
        };
        Action {
            description: format!("{verb} {}{place}", self.resource),
            permission: Some(format!(
                "the RBAC verb {verb:?} on the resource {plural:?} of the API group {group:?}, {scope}"
            )),
        }
    }
}

/// Query parameters. Those with an empty value are left out.
pub(crate) type Parameters = Vec<(&'static str, String)>;

/// A response body, ready to be cut up in the format that the server chose.
pub(crate) enum Reader {
    Json(json::Reader),
    Protobuf(protobuf::Reader),
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    List,
    Watch,
}

impl Verb {
    fn as_str(self) -> &'static str {
        match self {
            Self::List => "list",
            Self::Watch => "watch",
        }
    }
}
