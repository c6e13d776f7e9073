//! A hook's entry in a webhook configuration.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::admissionregistration::v1::{
        MatchCondition, MutatingWebhook, RuleWithOperations, ValidatingWebhook, WebhookClientConfig,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use kube_core::Expression;

use crate::Hook;

/// The API server's own groups that have a dot in their names, without `.k8s.io`. Others with that
/// ending, such as the Gateway API's, are custom resources.
const BUILT_IN: &[&str] = &[
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "authentication",
    "authorization",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "internal.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
    "storagemigration",
];

/// The API server wants a DNS name of at least three parts.
pub(crate) fn entry_name(hook: &Hook, installation: &str) -> String {
    format!("{}.{installation}.kubeloop", hook.served_path()[1..].replace('/', "."))
}

/// `home` is the namespace of the server.
pub(crate) fn validating(
    hook: &Hook,
    installation: &str,
    home: &str,
    client_config: WebhookClientConfig,
) -> ValidatingWebhook {
    let (settings, resources) = (&hook.settings, hook.resources());
    let mut namespaces = settings.namespace_selector.requirements().to_vec();
    if !settings.includes_system_namespaces && resources.iter().any(|it| is_built_in(&it.group)) {
        let spared = [home.to_owned(), "kube-system".to_owned()].into();
        namespaces.push(Expression::NotIn("kubernetes.io/metadata.name".into(), spared));
    }
    let operations = BTreeSet::from_iter(hook.steps.iter().flat_map(|step| &step.operations));
    let rules = resources.into_iter().map(|resource| RuleWithOperations {
        api_groups: Some(vec![resource.group]),
        api_versions: Some(vec![resource.version]),
        resources: Some(vec![resource.name]),
        operations: Some(operations.iter().map(|it| it.as_str().into()).collect()),
        scope: None,
    });
    let conditions = settings.conditions.iter().cloned();
    let conditions = conditions.map(|(name, expression)| MatchCondition { name, expression });
    ValidatingWebhook {
        name: entry_name(hook, installation),
        admission_review_versions: vec!["v1".into()],
        client_config,
        rules: Some(rules.collect()),
        failure_policy: Some(if settings.ignores_failures { "Ignore" } else { "Fail" }.into()),
        side_effects: if settings.has_side_effects { "NoneOnDryRun" } else { "None" }.into(),
        timeout_seconds: settings.timeout.and_then(|it| it.as_secs().try_into().ok()),
        namespace_selector: selector(&namespaces),
        object_selector: selector(settings.labels.requirements()),
        match_conditions: Some(Vec::from_iter(conditions)).filter(|it| !it.is_empty()),
        match_policy: None,
    }
}

/// The same entry, for a mutating configuration.
pub(crate) fn mutating(hook: &Hook, entry: ValidatingWebhook) -> MutatingWebhook {
    MutatingWebhook {
        reinvocation_policy: hook.settings.is_reinvoked.then(|| "IfNeeded".into()),
        name: entry.name,
        admission_review_versions: entry.admission_review_versions,
        client_config: entry.client_config,
        rules: entry.rules,
        failure_policy: entry.failure_policy,
        side_effects: entry.side_effects,
        timeout_seconds: entry.timeout_seconds,
        namespace_selector: entry.namespace_selector,
        object_selector: entry.object_selector,
        match_conditions: entry.match_conditions,
        match_policy: entry.match_policy,
    }
}

/// Also true for `*`.
fn is_built_in(group: &str) -> bool {
    !group.contains('.') || group.strip_suffix(".k8s.io").is_some_and(|it| BUILT_IN.contains(&it))
}

/// With expressions only: `matchLabels` could not hold two requirements for one key.
fn selector(requirements: &[Expression]) -> Option<LabelSelector> {
    let expression = |requirement: &Expression| {
        let (key, operator, values) = match requirement.clone() {
            Expression::In(key, values) => (key, "In", Some(Vec::from_iter(values))),
            Expression::NotIn(key, values) => (key, "NotIn", Some(Vec::from_iter(values))),
            Expression::Equal(key, value) => (key, "In", Some(vec![value])),
            Expression::NotEqual(key, value) => (key, "NotIn", Some(vec![value])),
            Expression::Exists(key) => (key, "Exists", None),
            Expression::DoesNotExist(key) => (key, "DoesNotExist", None),
        };
        LabelSelectorRequirement { key, operator: operator.into(), values }
    };
    let match_expressions = Some(requirements.iter().map(expression).collect());
    (!requirements.is_empty()).then_some(LabelSelector { match_expressions, match_labels: None })
}
