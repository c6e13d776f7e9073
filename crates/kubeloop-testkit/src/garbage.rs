//! The objects that are a test's own, and a stand-in for the garbage collector.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use kubeloop_core::{Declaration, ResourceInfo};
use kubeloop_wire::path;
use serde_json::Value;

use crate::{Error, Test, admin::text};

impl Test {
    /// Deletes the objects in the namespace whose owners are all gone, and then theirs, and says how
    /// many there were. It looks at the kinds that the operator declares.
    ///
    /// It stands for a background deletion. For the other kinds, start a controller manager on a
    /// [control plane](crate::Builder::control_plane) of your own.
    ///
    /// # Errors
    /// If a request fails.
    pub async fn collect_garbage(&self) -> Result<usize, Error> {
        let (admin, mut deleted) = (&self.scope.admin, 0);
        loop {
            let before = deleted;
            for (resource, object) in self.objects().await? {
                let metadata = &object["metadata"];
                let owners = metadata["ownerReferences"].as_array().map_or(&[][..], |it| it);
                let exist = try_join_all(owners.iter().map(|owner| self.exists(owner))).await?;
                if resource.is_namespaced()
                    && !exist.is_empty()
                    && !exist.contains(&true)
                    && metadata["deletionTimestamp"].is_null()
                {
                    let uri =
                        path(&resource, Some(self.namespace()), metadata["name"].as_str(), None)?;
                    admin.delete(&uri, &metadata["uid"]).await?;
                    deleted += 1;
                }
            }
            if deleted == before {
                return Ok(deleted);
            }
        }
    }

    async fn exists(&self, owner: &Value) -> Result<bool, Error> {
        let admin = &self.scope.admin;
        let list = path(&admin.resource_of(owner).await?, Some(self.namespace()), None, None)?;
        let name = format!("metadata.name={}", text(&owner["name"]));
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("fieldSelector", &name)
            .finish();
        let found = admin.list_metadata(&format!("{list}?{query}")).await?;
        Ok(found.iter().any(|it| it["metadata"]["uid"] == owner["uid"]))
    }

    /// Every object of the [`resources`](Self::resources) that is in no other namespace.
    pub(crate) async fn objects(&self) -> Result<Vec<(ResourceInfo, Value)>, Error> {
        let (admin, resources) = (&self.scope.admin, self.resources().await?);
        let lists =
            try_join_all(resources.iter().map(|it| admin.list(it, self.namespace()))).await?;
        let all = resources.into_iter().zip(lists);
        Ok(all
            .flat_map(|(resource, list)| list.into_iter().map(move |it| (resource.clone(), it)))
            .collect())
    }

    /// Those that the operator declares, but for Events and Leases. Cluster-scoped ones are the test's
    /// only if the control plane is.
    pub(crate) async fn resources(&self) -> Result<Vec<ResourceInfo>, Error> {
        let admin = &self.scope.admin;
        let mut resources = BTreeMap::new();
        let declared = self.declared.lock().clone();
        for gvk in declared.iter().map(Declaration::gvk) {
            let resource = match admin.discovery.resolve(gvk).await {
                // An optional kind need not be installed.
                Err(error) if error.is_not_served() => continue,
                resolved => resolved?,
            };
            if (resource.is_namespaced() || self.scope.has_own_plane)
                && resource.supports("list")
                && !["events", "leases"].contains(&resource.plural())
            {
                resources.insert(resource.to_string(), resource);
            }
        }
        Ok(resources.into_values().collect())
    }
}
