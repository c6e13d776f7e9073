use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use kubeloop_core::ObjectKey;

/// The delivered Pods of each Namespace, or of each Node.
#[derive(Default)]
pub(crate) struct Children {
    /// No set is empty.
    pods: HashMap<Arc<str>, HashSet<ObjectKey>>,
    /// Remembered so that a deleted Pod need not be decoded.
    parents: HashMap<ObjectKey, Arc<str>>,
}

impl Children {
    pub(crate) fn of(&self, parent: &str) -> Option<&HashSet<ObjectKey>> {
        self.pods.get(parent)
    }

    pub(crate) fn contains(&self, pod: &ObjectKey) -> bool {
        self.parents.contains_key(pod)
    }

    pub(crate) fn set(&mut self, pod: &ObjectKey, parent: Option<&str>) {
        let parent = parent.filter(|name| !name.is_empty());
        if self.parents.get(pod).map(|name| &**name) == parent {
            return;
        }
        if let Some(old) = self.parents.remove(pod)
            && let Some(siblings) = self.pods.get_mut(&old)
        {
            siblings.remove(pod);
            if siblings.is_empty() {
                self.pods.remove(&old);
            }
        }
        if let Some(name) = parent {
            let name = self.pods.get_key_value(name).map_or_else(|| name.into(), |it| it.0.clone());
            self.parents.insert(pod.clone(), Arc::clone(&name));
            self.pods.entry(name).or_default().insert(pod.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_left_of_pods_that_moved_and_went() {
        let (mut children, pod) = (Children::default(), ObjectKey::namespaced("ns", "pod"));
        children.set(&pod, Some("a"));
        children.set(&pod, Some("b"));
        assert!(children.of("a").is_none() && children.of("b").unwrap().contains(&pod));
        children.set(&pod, None);
        assert!(children.pods.is_empty() && children.parents.is_empty());
    }
}
