//! An `AdmissionReview` and its answer.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube_core::GroupVersionKind;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::{
    Hook, Operation, Rejection,
    endpoint::{Answer, Envelope, Verdict},
    error::clip,
    json::encode,
    rejection::Reason,
    review::Request,
};

/// The objects stay text, so that one which does not fit its type spoils nothing else.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sent<'a> {
    uid: String,
    operation: Operation,
    kind: GroupVersionKind,
    sub_resource: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    user_info: Option<UserInfo>,
    options: Option<Value>,
    dry_run: Option<bool>,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

pub(crate) async fn review(hook: &Hook, path: &str, body: Bytes, limit: usize) -> Answer {
    let (envelope, sent) =
        match Envelope::open::<Sent>(&body, limit, "admission.k8s.io", "AdmissionReview") {
            Ok(opened) => opened,
            Err(problem) => return Answer::Malformed(problem),
        };
    if sent.object.is_none() && sent.operation != Operation::Delete {
        return Answer::Malformed("request.object: it is missing".into());
    }
    let slice = |raw: &RawValue| body.slice_ref(raw.get().as_bytes());
    let request = Arc::new(Request {
        operation: sent.operation,
        kind: sent.kind,
        subresource: sent.sub_resource.unwrap_or_default(),
        name: sent.name.unwrap_or_default(),
        namespace: sent.namespace.unwrap_or_default(),
        user: sent.user_info.unwrap_or_default(),
        options: sent.options.unwrap_or_default(),
        is_dry_run: sent.dry_run.unwrap_or_default(),
        object: sent.object.map_or(Bytes::from_static(b"null"), slice),
        old: sent.old_object.map(slice),
        max_decoded_bytes: limit,
        notes: Default::default(),
    });

    let result = hook.run(&request).await;
    let mut response = json!({ "uid": sent.uid, "allowed": result.is_ok() });
    let verdict = match result {
        Ok(edits) if edits.is_empty() => Verdict::Allowed,
        Ok(edits) => {
            response["patch"] = BASE64_STANDARD.encode(encode(&edits).get()).into();
            response["patchType"] = "JSONPatch".into();
            Verdict::Patched
        }
        Err(Rejection(Reason::Failed(error))) => {
            let (namespace, name) = (clip(&request.namespace), clip(&request.name));
            let error = &*error as &dyn std::error::Error;
            tracing::error!(webhook = path, namespace, name, error, "the webhook failed");
            return Answer::Failed("the handler failed, and the webhook's log says why".into());
        }
        Err(denial) => {
            response["status"] = status(&denial, &request);
            Verdict::Denied
        }
    };
    let notes = std::mem::take(&mut *request.notes.lock());
    if !notes.warnings.is_empty() {
        response["warnings"] = json!(notes.warnings);
    }
    if !notes.audit.is_empty() {
        response["auditAnnotations"] = json!(notes.audit);
    }
    envelope.answer(verdict, &response)
}

/// In the form of the API server's own refusals, which `kubectl` knows how to print.
fn status(denial: &Rejection, request: &Request) -> Value {
    let code = denial.code();
    if denial.causes().is_empty() {
        let message = denial.to_string();
        return json!({ "status": "Failure", "code": code, "reason": "Forbidden", "message": message });
    }
    let (GroupVersionKind { group, kind, .. }, name) = (&request.kind, &request.name);
    let dot = if group.is_empty() { "" } else { "." };
    json!({
        "status": "Failure",
        "code": code,
        "reason": "Invalid",
        "message": format!("{kind}{dot}{group} {name:?} is invalid: {denial}"),
        "details": { "group": group, "kind": kind, "name": name, "causes": denial.causes() },
    })
}
