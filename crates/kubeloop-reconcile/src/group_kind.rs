use std::fmt;

use kubeloop_core::GroupVersionKind;
use serde::{Deserialize, Serialize};

/// A kind in any version, as `kubectl` writes it: `Deployment.apps`, or `Service`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct GroupKind(String);

impl GroupKind {
    pub(crate) fn of(gvk: &GroupVersionKind) -> Self {
        Self(match gvk.group.as_str() {
            "" => gvk.kind.clone(),
            group => format!("{}.{group}", gvk.kind),
        })
    }

    pub(crate) fn is(&self, gvk: &GroupVersionKind) -> bool {
        self.parts() == (&gvk.kind, &gvk.group)
    }

    pub(crate) fn group(&self) -> &str {
        self.parts().1
    }

    pub(crate) fn is_well_formed(&self) -> bool {
        let (kind, group) = self.parts();
        !kind.is_empty()
            && kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && (kind == self.0 || kubeloop_core::is_subdomain(group))
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once('.').unwrap_or((&self.0, ""))
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_debug().fmt(f)
    }
}
