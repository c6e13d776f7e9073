mod discovery;
#[cfg(test)]
mod tests;

use std::{fmt, path::Path};

use http::StatusCode;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::json;

use crate::{
    api::{Api, items, segment, text},
    error::{BoxError, Context, Error, Result},
    manifest::{self, Manifest, Wanted},
};

const WANTED: Wanted = Wanted {
    group: "apiextensions.k8s.io",
    kinds: &["CustomResourceDefinition"],
    other_kinds: &[],
};

/// A CustomResourceDefinition to [install](crate::ControlPlane::install_crds).
#[derive(Clone)]
pub struct Crd(pub(crate) Manifest);

impl Crd {
    /// Reads the CRDs in a file, or in the `.yaml`, `.yml` and `.json` files of a folder. Subfolders
    /// and hidden files are left alone.
    ///
    /// A file holds YAML documents or JSON values, as UTF-8 or UTF-16, and is at most 64 MiB. Lists
    /// are unpacked and other kinds skipped. It is an error to find no CRD at all, or two different
    /// ones with the same name.
    pub fn read(path: impl AsRef<Path>) -> Result<Vec<Self>> {
        let found = manifest::read(path.as_ref(), &WANTED);
        let found = found.map_err(|(path, problem)| Error::CrdFile { path, problem })?;
        Ok(found.into_iter().map(Self).collect())
    }

    /// The CRD's name, such as `widgets.example.com`.
    pub fn name(&self) -> &str {
        self.0.name()
    }
}

impl From<CustomResourceDefinition> for Crd {
    fn from(crd: CustomResourceDefinition) -> Self {
        Self(Manifest::new(json!(crd), None))
    }
}

impl fmt::Debug for Crd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Crd")
            .field("name", &self.name())
            .field("file", &self.0.file)
            .finish_non_exhaustive()
    }
}

pub(crate) async fn install(api: &Api, crds: &[Crd]) -> Result<()> {
    for crd in crds {
        let applied = match crd.name() {
            "" => Err("it has no metadata.name".into()),
            name => api.apply(&path(name), &crd.0.object).await,
        };
        applied.step(format_args!("install {}", crd.0.describe()))?;
    }
    for crd in crds {
        api.until(|| is_served(api, crd.name()))
            .await
            .step(format_args!("get {} served", crd.0.describe()))?;
    }
    Ok(())
}

pub(crate) async fn uninstall(api: &Api, name: &str) -> Result<(), BoxError> {
    let (plural, group) = name.split_once('.').ok_or("a CRD's name has the form plural.group")?;
    api.delete(&path(name)).await?;
    api.until(|| async {
        Ok(api.get(&path(name)).await?.status == StatusCode::NOT_FOUND
            && discovery::versions(api, group, plural).await?.is_empty())
    })
    .await
}

async fn is_served(api: &Api, name: &str) -> Result<bool, BoxError> {
    let crd = api.get(&path(name)).await?.success()?;
    let mut conditions = items(&crd["status"]["conditions"]);
    if let Some(refusal) =
        conditions.find(|c| c["type"] == "NamesAccepted" && c["status"] == "False")
    {
        return Err(format!("its names were refused: {}", text(&refusal["message"])).into());
    }

    let (group, plural) = (text(&crd["spec"]["group"]), text(&crd["spec"]["names"]["plural"]));
    let discovered = discovery::versions(api, group, plural).await?;
    for version in items(&crd["spec"]["versions"]).filter(|version| version["served"] == true) {
        let version = text(&version["name"]);
        let legacy = api.get(&format!("/apis/{group}/{version}")).await?.body;
        if !discovered.iter().any(|found| found == version)
            || !items(&legacy["resources"]).any(|r| r["name"] == plural)
        {
            return Ok(false);
        }
        // Reading from the watch cache is answered 429 until that is filled. Other failures, such
        // as a conversion webhook that the test has yet to start, are not ours to wait for.
        let listed =
            api.get(&format!("/apis/{group}/{version}/{plural}?resourceVersion=0")).await?;
        if matches!(listed.status, StatusCode::NOT_FOUND | StatusCode::TOO_MANY_REQUESTS) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn path(name: &str) -> String {
    format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}", segment(name))
}
