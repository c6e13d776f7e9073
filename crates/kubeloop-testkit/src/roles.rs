//! Holds the operator's requests against its generated roles.

use std::{collections::BTreeSet, sync::atomic::Ordering::Relaxed, thread, time::Duration};

use http::{Method, header};
use kubeloop_envtest::proxy::{Request, Select, Verb};
use kubeloop_manifest::{Grant, Installation};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    Error, Test,
    admin::{Admin, text},
};

/// The server learns of a role a moment after it is stored, so one rule of each is asked for.
pub(crate) async fn wait_until_granted(
    admin: &Admin,
    user: &str,
    installation: &Installation,
    limit: Duration,
) -> Result<(), Error> {
    let Installation {
        roles,
        role_bindings,
        cluster_roles,
        cluster_role_bindings,
        service_account,
        ..
    } = installation;
    let bindings = role_bindings.iter().map(|it| (&it.metadata, &it.role_ref, &it.subjects));
    let cluster_bindings =
        cluster_role_bindings.iter().map(|it| (&it.metadata, &it.role_ref, &it.subjects));
    for (binding, role, subjects) in bindings.chain(cluster_bindings) {
        let all = roles.iter().map(|it| (&it.metadata, &it.rules));
        let mut all = all.chain(cluster_roles.iter().map(|it| (&it.metadata, &it.rules)));
        let namespace = binding.namespace.as_ref().filter(|_| role.kind == "Role");
        let found = all.find(|(it, _)| {
            it.name.as_ref() == Some(&role.name) && it.namespace.as_ref() == namespace
        });
        let is_ours = subjects
            .iter()
            .flatten()
            .any(|it| Some(&it.name) == service_account.metadata.name.as_ref());
        let rule =
            found.and_then(|(_, rules)| rules.iter().flatten().find(|it| it.resources.is_some()));
        let Some(rule) = rule.filter(|_| is_ours).map(|rule| json!(rule)) else { continue };

        let resource = text(&rule["resources"][0]);
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = json!({
            "namespace": binding.namespace, "group": rule["apiGroups"][0], "resource": resource,
            "subresource": subresource, "name": rule["resourceNames"][0], "verb": rule["verbs"][0],
        });
        let review = json!({ "spec": { "user": user, "resourceAttributes": attributes } });
        let granted = async {
            let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
            while admin.post(path, &review).await?["status"]["allowed"] != true {
                sleep(Duration::from_millis(5)).await;
            }
            Ok::<_, Error>(())
        };
        timeout(limit, granted)
            .await
            .map_err(|_| format!("the role {} never took effect", role.name))??;
    }
    Ok(())
}

impl Test {
    /// The generated permissions that none of the operator's requests has used so far, since the
    /// proxy was last cleared.
    ///
    /// Some are needed only now and then: `get` and `list` on a watched kind, Events for failures, and
    /// `update` on `finalizers`, which the server checks without a request for it.
    pub fn unused_grants(&self) -> Vec<Grant> {
        let requests = self.proxy().requests(&Select::all());
        let is_used_by = |grant: &Grant, request: &Request| {
            (request.group(), request.resource()) == (Some(&grant.group), Some(&grant.resource))
                && request.subresource() == grant.subresource.as_deref()
                && grant.namespace.as_deref().is_none_or(|it| request.namespace() == Some(it))
                && (verb(request) == grant.verb || grant.verb == "create" && is_apply(request))
        };
        let grants = self.scope.installation.grants().iter();
        grants.filter(|grant| !requests.iter().any(|it| is_used_by(grant, it))).cloned().collect()
    }

    pub(crate) async fn check_permitted(&self) -> Result<(), Error> {
        let forbidden = self.proxy().forbidden_requests();
        if forbidden.is_empty() {
            return Ok(());
        }
        self.expects_permission.store(false, Relaxed);
        let mut lines = BTreeSet::new();
        for request in forbidden.iter().take(20) {
            let advice = self.advice(request).await?;
            lines.insert(format!("{} {}: {advice}", verb(request), request.path()));
        }
        let lines = Vec::from_iter(lines).join("\n  ");
        Err(format!(
            "the operator was refused with 403; unless a webhook or a quota did that:\n  {lines}"
        )
        .into())
    }

    async fn advice(&self, request: &Request) -> Result<String, Error> {
        let Some(plural) = request.resource() else {
            return Ok("add a rule for this path, with `edit_installation`".into());
        };
        let depth = if request.group() == Some("") { 3 } else { 4 };
        let version = Vec::from_iter(request.path().split('/').take(depth)).join("/");
        let served = self.scope.admin.get(&version).await?;
        let mut resources = served["resources"].as_array().into_iter().flatten();
        let resource = resources.find(|it| it["name"] == plural).cloned().unwrap_or_default();
        let (kind, verb) = (text(&resource["kind"]), verb(request));
        let call = match (request.subresource(), verb) {
            (None, "watch") => {
                let own = format!("`.calls::<{kind}>([Call::Watch])` for a source of your own");
                return Ok(format!("add `.reads::<{kind}>()`, or {own}"));
            }
            _ if kind == "Event" && request.group() == Some("events.k8s.io") => {
                return Ok(
                    "add `.calls::<T>([Call::RecordEvent])`, for the kind that the Event is about"
                        .into(),
                );
            }
            (None, "patch") if is_apply(request) => "Apply",
            (None, "get") => "Get",
            (None, "list") => "List",
            (None, "create") => "Create",
            (None, "update") => "Update",
            (None, "patch") => "Modify",
            (None, "delete") => "Delete",
            (None, "deletecollection") => "DeleteCollection",
            (Some("status"), "patch") => "ModifyStatus",
            (Some("status"), "update") => "UpdateStatus",
            (Some("scale"), "get" | "patch") => "Scale",
            (Some("eviction"), _) => "Evict",
            (subresource, _) => {
                let part =
                    subresource.map(|it| format!(".on_subresource({it:?})")).unwrap_or_default();
                return Ok(format!("add `.declare(Declaration::of::<{kind}>(&[{verb:?}]){part})`"));
            }
        };
        let mut advice = format!("add `.calls::<{kind}>([Call::{call}])`");
        if resource["namespaced"] == true && request.namespace() != Some(self.namespace()) {
            advice += ", which covers only watched namespaces; for others use `.declare(Declaration::of…)`";
        }
        if String::from_utf8_lossy(request.body()).contains("ownerReferences") {
            advice += "; an owner reference needs `Call::SetController` for the owner, and `Call::Delete` to adopt";
        }
        Ok(advice)
    }
}

impl Drop for Test {
    fn drop(&mut self) {
        if self.expects_permission.load(Relaxed)
            && !thread::panicking()
            && let Some(request) = self.proxy().forbidden_requests().first()
        {
            let (verb, path) = (verb(request), request.path());
            panic!("the operator was refused with 403: {verb} {path}; `idle` says what to declare");
        }
    }
}

fn verb(request: &Request) -> &'static str {
    match (request.verb(), request.method()) {
        (Verb::List, _) => "list",
        (Verb::Watch | Verb::StreamingList, _) => "watch",
        (_, &Method::POST) => "create",
        (_, &Method::PUT) => "update",
        (_, &Method::PATCH) => "patch",
        (_, &Method::DELETE) if request.name().is_some() => "delete",
        (_, &Method::DELETE) => "deletecollection",
        _ => "get",
    }
}

fn is_apply(request: &Request) -> bool {
    let content_type = request.headers().get(header::CONTENT_TYPE);
    content_type.is_some_and(|it| it.as_bytes().starts_with(b"application/apply-patch"))
}
