//! Makes the test's namespace one that `--namespace-selector` selects.

use std::collections::BTreeMap;

use kube_client::core::Expression;
use kubeloop_core::LabelFilter;
use kubeloop_manifest::Installation;
use serde_json::json;

use crate::{Error, admin::Admin};

/// The value of the last `--namespace-selector`.
pub(crate) fn given(flags: &[String]) -> Option<&str> {
    flags.iter().enumerate().rev().find_map(|(at, flag)| {
        match flag.strip_prefix("--namespace-selector")? {
            "" => flags.get(at + 1).map(|it| &**it),
            rest => rest.strip_prefix('='),
        }
    })
}

/// Whether the manager has a selector, from the flag or from `configure`.
pub(crate) fn is_used(installation: &Installation) -> bool {
    installation.grants().iter().any(|it| it.needed_by.contains("namespace selector"))
}

pub(crate) async fn join(admin: &Admin, namespace: &str, selector: &str) -> Result<(), Error> {
    let patch = json!({ "metadata": { "labels": labels(&selector.parse()?) } });
    admin.merge(&format!("/api/v1/namespaces/{namespace}"), &patch).await?;
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("labelSelector", selector)
        .append_pair("fieldSelector", &format!("metadata.name={namespace}"))
        .finish();
    if admin.list_metadata(&format!("/api/v1/namespaces?{query}")).await?.is_empty() {
        let problem = format!("could not label the test's namespace to match {selector:?}");
        return Err(format!("{problem}; test with a simpler --namespace-selector").into());
    }
    Ok(())
}

/// They meet any selector that has one requirement for each key.
fn labels(selector: &LabelFilter) -> BTreeMap<String, String> {
    let required = selector.requirements().iter().filter_map(|it| match it {
        Expression::Equal(key, value) => Some((key.clone(), value.clone())),
        Expression::In(key, values) => Some((key.clone(), values.first()?.clone())),
        Expression::Exists(key) => Some((key.clone(), "test".into())),
        Expression::NotEqual(..) | Expression::NotIn(..) | Expression::DoesNotExist(_) => None,
    });
    let compared = selector
        .comparisons()
        .map(|(key, order, bound)| (key.into(), bound.saturating_add(order as i64).to_string()));
    required.chain(compared).collect()
}
