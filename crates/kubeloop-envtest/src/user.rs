use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube_client::{Client, Config};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::{
    api::{Api, Endpoint, segment},
    control_plane::Shared,
    error::{BoxError, Context, Error, Result},
    proxy::Proxy,
};

const RBAC: &str = "rbac.authorization.k8s.io";
/// Each role also allows one made-up resource of this group, and is also bound to one made-up user,
/// both named after it. Asking about those tells exactly when the role is in force, whatever
/// wildcards the real user has from other roles.
const MARKER_GROUP: &str = "envtest.invalid";

/// Someone with permissions of their own, from [`ControlPlane::add_user`](crate::ControlPlane::add_user).
pub struct User {
    name: String,
    endpoint: Endpoint,
    shared: Arc<Shared>,
    roles: Mutex<Vec<Role>>,
}

/// One RBAC rule, for the whole cluster or one namespace.
///
/// ```
/// # use kubeloop_envtest::Permission;
/// let read = Permission::new("apps", "deployments", &["get", "list", "watch"]);
/// let write = Permission::new("", "configmaps", &["*"]).namespace("default");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Permission {
    rule: PolicyRule,
    namespace: Option<String>,
}

impl Permission {
    /// Allows `verbs` on `resource` (`pods`, `pods/status`) of `group`, which is empty for the core
    /// group. Any of them may be `*`.
    pub fn new(group: &str, resource: &str, verbs: &[&str]) -> Self {
        Self::from(PolicyRule {
            api_groups: Some(vec![group.into()]),
            resources: Some(vec![resource.into()]),
            verbs: verbs.iter().map(ToString::to_string).collect(),
            ..PolicyRule::default()
        })
    }

    /// Limits the permission to one namespace, which must exist.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }
}

impl From<PolicyRule> for Permission {
    fn from(rule: PolicyRule) -> Self {
        Self { rule, namespace: None }
    }
}

impl User {
    pub(crate) fn new(shared: Arc<Shared>, name: &str) -> Result<Self> {
        if name.is_empty() {
            return Err(Error::Setting {
                setting: "a user's name",
                problem: "must not be empty".into(),
            });
        }
        let identity = shared.authority.user(name)?;
        let credentials = json!({
            "client-certificate-data": BASE64_STANDARD.encode(identity.certificate),
            "client-key-data": BASE64_STANDARD.encode(identity.key),
        });
        let endpoint =
            Endpoint::new(&shared.folder, &shared.url, Some(&shared.authority), credentials)?;
        Ok(Self { name: name.into(), endpoint, shared, roles: Mutex::default() })
    }

    /// The name by which the server knows this user.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A new client that acts as this user, with kube's default settings.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn client(&self) -> Client {
        self.endpoint.client()
    }

    /// The settings behind [`client`](Self::client).
    pub fn config(&self) -> Config {
        self.endpoint.config()
    }

    /// A kubeconfig file that acts as this user.
    pub fn kubeconfig(&self) -> &Path {
        self.endpoint.kubeconfig()
    }

    /// Starts a fault-injecting proxy whose clients act as this user.
    pub fn proxy(&self) -> Result<Proxy> {
        Proxy::start(self.config(), &self.shared.folder)
    }

    /// Adds permissions, and waits until they are in force.
    pub async fn grant(&self, permissions: impl IntoIterator<Item = Permission>) -> Result<()> {
        let mut scopes = BTreeMap::<_, Vec<_>>::new();
        for Permission { rule, namespace } in permissions {
            scopes.entry(namespace).or_default().push(json!(rule));
        }
        let api = self.shared.api()?;
        let action = format!("grant permissions to {}", self.name);
        let mut roles = self.roles.lock().await;
        for (namespace, rules) in scopes {
            let role = Role::create(&api, namespace, rules).await.step(&action)?;
            roles.push(role.clone());
            role.bind(&api, &self.name).await.step(&action)?;
        }
        Ok(())
    }

    /// Takes away every permission granted through this value, and waits until the server refuses them.
    ///
    /// The server checks a watch only when it opens, so open watches go on.
    pub async fn revoke(&self) -> Result<()> {
        let api = self.shared.api()?;
        for role in self.roles.lock().await.iter() {
            role.unbind(&api)
                .await
                .step(format_args!("revoke the permissions of {}", self.name))?;
        }
        Ok(())
    }

    /// Undoes [`revoke`](Self::revoke), and waits until the permissions are in force.
    pub async fn restore(&self) -> Result<()> {
        let api = self.shared.api()?;
        for role in self.roles.lock().await.iter() {
            role.bind(&api, &self.name)
                .await
                .step(format_args!("restore the permissions of {}", self.name))?;
        }
        Ok(())
    }
}

impl fmt::Debug for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("User").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A Role or ClusterRole, and its binding of the same name.
#[derive(Clone)]
struct Role {
    name: String,
    namespace: Option<String>,
}

impl Role {
    async fn create(
        api: &Api,
        namespace: Option<String>,
        mut rules: Vec<Value>,
    ) -> Result<Self, BoxError> {
        let role = Self { name: format!("envtest-{}", uuid::Uuid::new_v4().simple()), namespace };
        rules.push(
            json!({ "apiGroups": [MARKER_GROUP], "resources": [role.name], "verbs": ["get"] }),
        );
        role.apply(api, "Role", json!({ "rules": rules })).await?;
        Ok(role)
    }

    async fn bind(&self, api: &Api, user: &str) -> Result<(), BoxError> {
        let binding = json!({
            "roleRef": { "apiGroup": RBAC, "kind": self.kind("Role"), "name": self.name },
            "subjects": [
                { "apiGroup": RBAC, "kind": "User", "name": user },
                { "apiGroup": RBAC, "kind": "User", "name": self.name },
            ],
        });
        self.apply(api, "RoleBinding", binding).await?;
        api.until(|| self.is_in_force(api)).await
    }

    async fn unbind(&self, api: &Api) -> Result<(), BoxError> {
        api.delete(&self.path("RoleBinding")).await?;
        api.until(|| async { Ok(!self.is_in_force(api).await?) }).await
    }

    async fn is_in_force(&self, api: &Api) -> Result<bool, BoxError> {
        let marker = json!({ "group": MARKER_GROUP, "resource": self.name, "verb": "get", "namespace": self.namespace });
        let review = json!({ "spec": { "user": self.name, "resourceAttributes": marker } });
        let answer =
            api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await?;
        Ok(answer.success()?["status"]["allowed"] == true)
    }

    async fn apply(&self, api: &Api, kind: &str, mut object: Value) -> Result<(), BoxError> {
        object["apiVersion"] = format!("{RBAC}/v1").into();
        object["kind"] = self.kind(kind).into();
        object["metadata"] = json!({ "name": self.name });
        api.apply(&self.path(kind), &object).await.map(drop)
    }

    fn kind(&self, kind: &str) -> String {
        if self.namespace.is_some() { kind.into() } else { format!("Cluster{kind}") }
    }

    fn path(&self, kind: &str) -> String {
        let scope = self.namespace.as_deref().map(|name| format!("/namespaces/{}", segment(name)));
        format!(
            "/apis/{RBAC}/v1{}/{}s/{}",
            scope.unwrap_or_default(),
            self.kind(kind).to_lowercase(),
            self.name
        )
    }
}
