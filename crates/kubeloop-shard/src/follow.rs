//! Turns one list and watch of the group's Leases into views.
//!
//! An informer will not do: it may list from a server's stale cache, and its readers may see a part
//! of what a view must show whole.

use std::{collections::BTreeMap, convert::Infallible, num::NonZeroU32, sync::Arc, time::Duration};

use kubeloop_wire::{ListOptions, Query, RawObject, WatchEvent, WatchStart};
use serde::Deserialize;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{
    Blocked, LeaseError, Shard,
    api::{Api, GROUP_LABEL, MEMBER_FORMAT, MEMBER_LABEL, TABLE_ANNOTATION, leases},
    machine::Settings,
    shard::Activity,
    table::{Table, duration},
    view::{MemberLease, TableLease, View},
};

const WATCH_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Deserialize)]
struct Lease {
    metadata: Metadata,
    spec: Option<Spec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
    deletion_timestamp: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    lease_duration_seconds: Option<NonZeroU32>,
}

pub(crate) struct Follower<'a> {
    pub(crate) api: &'a Api,
    pub(crate) settings: Settings,
    pub(crate) shard: &'a Shard,
    pub(crate) views: watch::Sender<Arc<View>>,
}

impl Follower<'_> {
    pub(crate) async fn run(self) -> Infallible {
        loop {
            let began = Instant::now();
            let mut pause = self.settings.retry_period;
            if let Err(error) = self.list_and_watch().await {
                tracing::warn!(%error, "could not follow the group's Leases");
                if let LeaseError::Request(error) = &error {
                    let asked = error.retry_after().unwrap_or_default();
                    pause = pause.max(asked.min(duration(self.settings.lease_seconds)));
                }
                self.shard.set_error(Activity::Watch, Some(error));
            }
            sleep_until(began + pause).await;
        }
    }

    async fn list_and_watch(&self) -> Result<(), LeaseError> {
        let Api { client, namespace, group, .. } = self.api;
        let query = Query::new(leases())
            .namespace(Some(namespace))
            .labels(&format!("{GROUP_LABEL}={group}"))
            .protobuf(false)
            // Every member's renewals pass here.
            .idle_timeout(duration(self.settings.lease_seconds));
        let mut view = View::default();
        let mut list = query.list(client, ListOptions::default()).await?;
        while let Some(object) = list.next().await? {
            self.put(&mut view, &object)?;
        }
        self.views.send_replace(Arc::new(view.clone()));

        let version = list.resource_version().cloned().ok_or_else(|| {
            LeaseError::Malformed(Arc::new(serde::de::Error::missing_field("resourceVersion")))
        })?;
        let mut watch = query.watch(client, WatchStart::After(version), WATCH_TIMEOUT).await?;
        self.shard.set_error(Activity::Watch, None);
        while let Some(event) = watch.next().await? {
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    self.put(&mut view, &object)?
                }
                WatchEvent::Deleted(object)
                    if object.summary().key().name() == self.api.table_name() =>
                {
                    view.table = None;
                }
                WatchEvent::Deleted(object) => {
                    Arc::make_mut(&mut view.members).remove(object.summary().uid());
                }
                WatchEvent::Bookmark { .. } => continue,
            }
            self.views.send_replace(Arc::new(view.clone()));
        }
        Ok(())
    }

    fn put(&self, view: &mut View, object: &RawObject) -> Result<(), LeaseError> {
        let Lease { metadata, spec } = serde_json::from_slice(object.bytes())
            .map_err(|error| LeaseError::Malformed(Arc::new(error)))?;
        let summary = object.summary();
        let (name, uid) = (summary.key().name().to_owned(), summary.uid().to_owned());
        let version = summary.resource_version().to_string();
        if name == self.api.table_name() {
            let text = metadata.annotations.get(TABLE_ANNOTATION);
            let content = text.map_or(Err(Blocked::MissingTable), |text| Table::parse(text, &uid));
            let json = object.bytes().to_vec();
            view.table = Some(Arc::new(TableLease { uid, version, content, json }));
            return Ok(());
        }
        let members = Arc::make_mut(&mut view.members);
        match metadata.labels.get(MEMBER_LABEL).filter(|_| metadata.deletion_timestamp.is_none()) {
            Some(label) => {
                let seconds = spec.and_then(|spec| spec.lease_duration_seconds);
                let seconds = seconds.unwrap_or(self.settings.lease_seconds);
                let layout = label.strip_prefix(MEMBER_FORMAT).map(str::to_owned);
                members.insert(uid, MemberLease { name, version, seconds, layout })
            }
            None => members.remove(&uid),
        };
        Ok(())
    }
}
