//! The server's discovery documents, in their aggregated and legacy forms.

use crate::{
    Error,
    error::{Action, Cause},
    json,
    limits::Limits,
    request,
};
use kube_client::Client;
use kube_core::{GroupVersion, GroupVersionKind};
use kubeloop_core::ResourceInfo;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned},
};
use std::{cmp::Reverse, time::Duration};
use tokio::{sync::OnceCell, time::timeout};

const DEADLINE: Duration = Duration::from_secs(30);
/// How many times the limit on its text a document may take once it is decoded.
const EXPANSION: usize = 2;
const LEGACY: &str = "application/json";
const AGGREGATED_OR_LEGACY: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";

/// Where documents come from.
pub(super) struct Server {
    pub(super) client: Client,
    pub(super) max_document_bytes: usize,
}

/// The API versions that the server listed at one time.
pub(super) struct Catalog(Vec<Version>);

pub(super) struct Version {
    name: GroupVersion,
    /// Legacy discovery needs a request per version, which is made when it is first needed.
    resources: OnceCell<Result<Vec<ResourceInfo>, Error>>,
}

impl Catalog {
    pub(super) async fn fetch(server: &Server) -> Result<Self, Error> {
        let root = |path| async move {
            let root = get::<Root>(server, path, AGGREGATED_OR_LEGACY).await?;
            // Some other document must not pass for a server that serves nothing.
            let cause = Cause::Malformed("it is not a discovery document");
            root.and_then(Root::versions).ok_or_else(|| action(path).failed(cause))
        };
        let (mut versions, groups) = futures::try_join!(root("/api"), root("/apis"))?;
        versions.extend(groups);
        Ok(Self(versions))
    }

    pub(super) fn versions(&self) -> &[Version] {
        &self.0
    }

    pub(super) async fn find(
        &self,
        server: &Server,
        gvk: &GroupVersionKind,
    ) -> Result<Option<ResourceInfo>, Error> {
        if let Some(version) = self.version_of(gvk) {
            version.load(server).await?;
        }
        Ok(self.find_loaded(gvk))
    }

    /// Looks only at what has been read already.
    pub(super) fn find_loaded(&self, gvk: &GroupVersionKind) -> Option<ResourceInfo> {
        let resources = self.version_of(gvk)?.resources.get()?.as_ref().ok()?;
        let candidates = resources.iter().filter(|resource| resource.gvk() == gvk);
        candidates.min_by_key(|resource| Reverse(fitness(resource))).cloned()
    }

    fn version_of(&self, gvk: &GroupVersionKind) -> Option<&Version> {
        self.0.iter().find(|v| v.name.group == gvk.group && v.name.version == gvk.version)
    }
}

impl Version {
    pub(super) fn api_version(&self) -> String {
        self.name.api_version()
    }

    pub(super) async fn load(&self, server: &Server) -> Result<&[ResourceInfo], Error> {
        let outcome = self.resources.get_or_init(|| self.fetch(server)).await;
        outcome.as_deref().map_err(Error::clone)
    }

    async fn fetch(&self, server: &Server) -> Result<Vec<ResourceInfo>, Error> {
        let path = request::version_path(&self.name.group, &self.name.version)
            .map_err(|cause| action(&self.api_version()).failed(cause))?;
        // A 404 here means that the version was removed after it was listed.
        let list = get::<LegacyResources>(server, &path, LEGACY).await?;
        let resources = list.and_then(|list| list.resources).into_iter().flatten();
        Ok(resources
            .filter(|resource| !resource.name.contains('/'))
            .map(|r| describe(&self.name, &r.kind, &r.name, r.namespaced, r.verbs))
            .collect())
    }

    fn legacy(group: &str, version: &str) -> Self {
        Self { name: GroupVersion::gv(group, version), resources: OnceCell::new() }
    }

    fn aggregated(group: &str, version: AggregatedVersion) -> Self {
        let name = GroupVersion::gv(group, &version.version);
        let resources = if version.freshness.as_deref() == Some("Stale") {
            Err(action(&name.api_version()).failed(Cause::Stale))
        } else {
            let resources = version.resources.into_iter().flatten().filter_map(|r| {
                // An entry without a kind only carries subresources.
                let kind = r.response_kind?.kind.filter(|kind| !kind.is_empty())?;
                Some(describe(&name, &kind, &r.resource, r.scope == "Namespaced", r.verbs))
            });
            Ok(resources.collect())
        };
        Self { name, resources: OnceCell::from(resources) }
    }
}

/// Ranks the resources of one kind. Those beside the one that stores the objects are actions or
/// views, such as OpenShift's `processedtemplates` beside `templates`.
fn fitness(resource: &ResourceInfo) -> (usize, bool) {
    let verbs = ["get", "list", "watch", "create", "update", "patch", "delete"];
    let mut stem = resource.gvk().kind.to_lowercase();
    stem.pop();
    let is_named_for_kind = resource.plural().starts_with(&stem);
    // To be read and followed counts for more than any way to write.
    let weight =
        |(place, verb)| usize::from(resource.supports(verb)) * if place < 3 { 5 } else { 1 };
    (verbs.into_iter().enumerate().map(weight).sum(), is_named_for_kind)
}

fn describe(
    version: &GroupVersion,
    kind: &str,
    plural: &str,
    namespaced: bool,
    verbs: Option<Vec<String>>,
) -> ResourceInfo {
    let new = if namespaced { ResourceInfo::namespaced } else { ResourceInfo::cluster };
    new(version.clone().with_kind(kind), plural).with_verbs(verbs.into_iter().flatten())
}

fn action(what: &str) -> Action {
    Action::new(format!("discover {what}"))
}

/// Reads a document; `None` stands for 404.
async fn get<T: DeserializeOwned>(
    server: &Server,
    path: &str,
    accept: &str,
) -> Result<Option<T>, Error> {
    let limit = server.max_document_bytes;
    let read = async {
        let request = request::get(path, accept)?;
        let (_, mut input) =
            request::open(&server.client, request, DEADLINE, Limits::DEFAULT).await?;
        let mut body = Vec::new();
        if !input.read_to_end(&mut body, limit).await? {
            return Err(Cause::TooLarge { what: "the discovery document", limit });
        }
        json::decode_within(&body, limit.saturating_mul(EXPANSION)).map_err(Cause::Undecodable)
    };
    match timeout(DEADLINE, read).await.unwrap_or(Err(Cause::Timeout(DEADLINE))) {
        Ok(document) => Ok(Some(document)),
        Err(Cause::Status { status, .. }) if status.code == 404 => Ok(None),
        Err(cause) => Err(action(path).failed(cause)),
    }
}

/// The name of a group or a version, which is copied into each of its resources.
fn short_name<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let name = String::deserialize(from)?;
    if name.len() > 253 {
        return Err(de::Error::invalid_length(name.len(), &"a name of at most 253 bytes"));
    }
    Ok(name)
}

/// `/api` or `/apis`, in any of their forms.
#[derive(Deserialize)]
struct Root {
    items: Option<Vec<AggregatedGroup>>,
    groups: Option<Vec<LegacyGroup>>,
    versions: Option<Vec<CoreVersion>>,
}

impl Root {
    fn versions(self) -> Option<Vec<Version>> {
        let mut versions = Vec::new();
        if let Some(groups) = self.items {
            for AggregatedGroup { metadata, versions: listed } in groups {
                let listed = listed.into_iter().flatten();
                versions.extend(listed.map(|version| Version::aggregated(&metadata.name, version)));
            }
        } else if let Some(groups) = self.groups {
            for group in groups {
                let listed = group.versions.iter().flatten();
                versions.extend(listed.map(|listed| Version::legacy(&group.name, &listed.version)));
            }
        } else {
            versions.extend(self.versions?.iter().map(|version| Version::legacy("", &version.0)));
        }
        Some(versions)
    }
}

#[derive(Deserialize)]
struct CoreVersion(#[serde(deserialize_with = "short_name")] String);

/// Not `kube_core::discovery::v2`, where one `null` list fails the document of every group.
#[derive(Deserialize)]
struct AggregatedGroup {
    #[serde(default)]
    metadata: Named,
    versions: Option<Vec<AggregatedVersion>>,
}

#[derive(Default, Deserialize)]
struct Named {
    #[serde(default, deserialize_with = "short_name")]
    name: String,
}

#[derive(Deserialize)]
struct AggregatedVersion {
    #[serde(deserialize_with = "short_name")]
    version: String,
    resources: Option<Vec<AggregatedResource>>,
    freshness: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AggregatedResource {
    resource: String,
    response_kind: Option<ResponseKind>,
    #[serde(default)]
    scope: String,
    verbs: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct ResponseKind {
    kind: Option<String>,
}

#[derive(Deserialize)]
struct LegacyGroup {
    #[serde(deserialize_with = "short_name")]
    name: String,
    versions: Option<Vec<LegacyVersion>>,
}

#[derive(Deserialize)]
struct LegacyVersion {
    #[serde(deserialize_with = "short_name")]
    version: String,
}

#[derive(Deserialize)]
struct LegacyResources {
    resources: Option<Vec<LegacyResource>>,
}

#[derive(Deserialize)]
struct LegacyResource {
    name: String,
    kind: String,
    #[serde(default)]
    namespaced: bool,
    verbs: Option<Vec<String>>,
}
