//! Where a hook is served, and what its entry in a webhook configuration says.

use std::time::Duration;

use kubeloop_core::{LabelFilter, is_subdomain};

use super::{Hook, Role};
use crate::{Error, Operation, error::require};

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Settings {
    pub(crate) path: Option<String>,
    /// That of a typed hook's kind, which is its rule unless it is given others.
    pub(crate) own: Option<Resource>,
    pub(crate) subresources: Vec<String>,
    pub(crate) rules: Vec<Resource>,
    pub(crate) labels: LabelFilter,
    pub(crate) namespace_selector: LabelFilter,
    pub(crate) conditions: Vec<(String, String)>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) ignores_failures: bool,
    pub(crate) is_reinvoked: bool,
    pub(crate) has_side_effects: bool,
    pub(crate) includes_system_namespaces: bool,
    pub(crate) reviews_finalizer_removal: bool,
    /// Whether a hook given to `then` had settings of its own.
    pub(crate) has_ignored_settings: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Resource {
    pub(crate) group: String,
    pub(crate) version: String,
    /// The plural, and any subresource.
    pub(crate) name: String,
}

impl Settings {
    /// A raw hook must have a path, so that does not count.
    pub(super) fn are_customised(&self) -> bool {
        let path = self.path.clone().filter(|_| self.own.is_none());
        *self != Self { own: self.own.clone(), path, ..Self::default() }
    }
}

impl Hook {
    /// Serves it at this path. Each segment must be valid as a DNS name.
    pub fn path(mut self, path: &str) -> Self {
        self.settings.path = Some(path.into());
        self
    }

    /// Sets the operations for which its handlers so far are called. A mutator cannot have deletes.
    pub fn operations(mut self, operations: impl IntoIterator<Item = Operation>) -> Self {
        let operations = std::collections::BTreeSet::from_iter(operations);
        self.steps.iter_mut().for_each(|step| step.operations = operations.clone());
        self
    }

    /// Also calls a typed hook for a subresource that carries the whole object, such as `status`.
    pub fn subresource(mut self, name: &str) -> Self {
        self.settings.subresources.push(name.into());
        self
    }

    /// Calls it for this resource instead of its kind's own. Repeat it for more. Each part may be
    /// `*`, and the resource may have a subresource, as in `deployments/scale`.
    pub fn rule(mut self, group: &str, version: &str, resource: &str) -> Self {
        let (group, version, name) = (group.into(), version.into(), resource.into());
        self.settings.rules.push(Resource { group, version, name });
        self
    }

    /// Calls it only for objects that have these labels, before or after the request.
    /// Repeating it narrows further.
    pub fn labels(mut self, labels: LabelFilter) -> Self {
        self.settings.labels = self.settings.labels.and(labels);
        self
    }

    /// Calls it only in namespaces that have these labels. Repeating it narrows further.
    pub fn namespace_selector(mut self, labels: LabelFilter) -> Self {
        self.settings.namespace_selector = self.settings.namespace_selector.and(labels);
        self
    }

    /// Calls it only if this CEL expression holds, which the API server evaluates. It can have 64.
    pub fn match_condition(mut self, name: &str, expression: &str) -> Self {
        self.settings.conditions.push((name.into(), expression.into()));
        self
    }

    /// How long the API server waits for it, in whole seconds from 1 to 30; 10 s by default. The
    /// handler is cancelled a little before that.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = Some(timeout);
        self
    }

    /// Whether a request is admitted when the hook fails or cannot be reached. By default it is refused.
    pub fn ignore_failures(mut self, ignore: bool) -> Self {
        self.settings.ignores_failures = ignore;
        self
    }

    /// Whether a mutator is called once more if a later one changes the object. Off by default.
    pub fn reinvoke(mut self, reinvoke: bool) -> Self {
        self.settings.is_reinvoked = reinvoke;
        self
    }

    /// Declares that it changes other things, except on a [dry run](crate::Review::is_dry_run).
    pub fn side_effects(mut self, side_effects: bool) -> Self {
        self.settings.has_side_effects = side_effects;
        self
    }

    /// Whether a hook for a built-in kind is also called in `kube-system` and in the server's own
    /// namespace. By default it is not, since it could then block the Pods that would bring it back.
    pub fn include_system_namespaces(mut self, include: bool) -> Self {
        self.settings.includes_system_namespaces = include;
        self
    }

    /// Whether it is called for an update that only removes finalizers from an object that is being
    /// deleted. By default that is admitted, so that a stricter handler cannot strand an old object.
    pub fn review_finalizer_removal(mut self, review: bool) -> Self {
        self.settings.reviews_finalizer_removal = review;
        self
    }

    pub(crate) fn served_path(&self) -> String {
        let derived = self.kind().map(|kind| {
            let verb = if self.is_mutating() { "mutate" } else { "validate" };
            let group = kind.group.replace('.', "-");
            format!("/{verb}-{group}-{}-{}", kind.version, kind.kind.to_lowercase())
        });
        self.settings.path.clone().or(derived).unwrap_or_default()
    }

    pub(crate) fn resources(&self) -> Vec<Resource> {
        let Settings { own, subresources, rules, .. } = &self.settings;
        let parts = own.iter().flat_map(|own| {
            let part = |name| Resource { name: format!("{}/{name}", own.name), ..own.clone() };
            subresources.iter().map(part)
        });
        rules.iter().chain(own.iter().filter(|_| rules.is_empty())).cloned().chain(parts).collect()
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let (path, settings) = (self.served_path(), &self.settings);
        let subject = format!("the hook at {path:?}");
        let must = |is_valid, problem| require(is_valid, &subject, problem);
        validate_path(&path, &subject)?;
        must(!self.resources().is_empty(), "is raw, so it needs a `rule`")?;
        must(
            settings.own.is_some() || settings.subresources.is_empty(),
            "is raw, so name its subresource in a `rule`",
        )?;
        must(
            !settings.has_ignored_settings,
            "has settings on a hook that was given to `then`; make them on the result",
        )?;
        let seconds = |it: Duration| it.subsec_nanos() == 0 && (1..=30).contains(&it.as_secs());
        must(settings.timeout.is_none_or(seconds), "needs a `timeout` of 1 to 30 whole seconds")?;
        must(settings.conditions.len() <= 64, "has more than 64 match conditions")?;
        must(
            self.is_mutating() || !settings.is_reinvoked,
            "is no mutator, so it cannot `reinvoke`",
        )?;
        must(
            settings.labels.comparisons().chain(settings.namespace_selector.comparisons()).count()
                == 0,
            "selects labels with `<` or `>`, which a webhook configuration cannot",
        )?;
        for step in &self.steps {
            must(!step.operations.is_empty(), "has no operations")?;
            must(
                step.kind.is_none() || step.kind.as_ref() == self.kind(),
                "joins handlers for different kinds",
            )?;
            let deletes = step.operations.contains(&Operation::Delete);
            match step.role {
                Role::Mutator => must(!deletes, "cannot mutate on a delete")?,
                Role::Validator => must(
                    !deletes || step.kind.is_none(),
                    "gets no object on a delete; add a `delete_validator` with `then`",
                )?,
                Role::DeleteValidator => must(
                    deletes && step.operations.len() == 1,
                    "has a `delete_validator` with other operations; set them before `then`",
                )?,
            }
        }
        Ok(())
    }
}

/// The API server's rule for the path of a Service.
pub(crate) fn validate_path(path: &str, subject: &str) -> Result<(), Error> {
    let is_valid = path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_subdomain));
    require(
        is_valid,
        subject,
        "needs a path like `/a-b/c`, of lower-case letters, digits, `-` and `.`",
    )
}
