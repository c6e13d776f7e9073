//! Finds the API packages in a folder of Go modules.

use super::{META, go, proto};
use anyhow::{Context, Result, ensure};
use std::{collections::BTreeMap, fs, path::Path};

/// One folder's protobuf and Go definitions.
pub(super) struct Package {
    pub(super) proto: proto::File,
    pub(super) go: go::Declarations,
}

impl Package {
    /// The API version and name of each kind that can be listed.
    ///
    /// Alpha and beta versions are left to JSON: only a stable one keeps its fields' meaning.
    pub(super) fn stable_kinds(&self) -> Vec<(String, &str)> {
        let version = self.proto.package.rsplit('.').next().unwrap_or_default();
        let is_stable = version.strip_prefix('v').is_some_and(|rest| rest.parse::<u32>().is_ok());
        let api_version = match self.go.group.as_deref() {
            _ if !is_stable || self.proto.package.starts_with("k8s.io.apimachinery.") => {
                return Vec::new();
            }
            None => return Vec::new(),
            Some("") => version.to_owned(),
            Some(group) => format!("{group}/{version}"),
        };
        let has = |message: &str, number, type_name: &str| {
            let field = self.proto.messages.get(message).and_then(|fields| fields.get(&number));
            field.is_some_and(|field| field.type_name == type_name)
        };
        // The decoder relies on this layout.
        let kinds = self.proto.messages.keys().filter(|kind| {
            let list = format!("{kind}List");
            has(kind, 1, &format!(".{META}.ObjectMeta"))
                && has(&list, 1, &format!(".{META}.ListMeta"))
                && has(&list, 2, kind)
        });
        kinds.map(|kind| (api_version.clone(), kind.as_str())).collect()
    }
}

/// Every package with a `generated.proto`, by its protobuf name.
pub(super) fn load_all(dir: &Path) -> Result<BTreeMap<String, Package>> {
    let mut packages = BTreeMap::new();
    for module in ["api", "apimachinery", "apiextensions-apiserver", "kube-aggregator"] {
        let folder = dir.join(module);
        if folder.is_dir() {
            load_tree(&folder, &mut packages)?;
        } else {
            let is_optional = !matches!(module, "api" | "apimachinery");
            ensure!(is_optional, "{} is missing; pass a `k8s.io` folder", folder.display());
            eprintln!("{module} is not in {}, so its kinds will use JSON", dir.display());
        }
    }
    Ok(packages)
}

fn load_tree(folder: &Path, packages: &mut BTreeMap<String, Package>) -> Result<()> {
    let read = |path: &Path| {
        fs::read_to_string(path).with_context(|| format!("could not read {}", path.display()))
    };
    let proto_path = folder.join("generated.proto");
    let is_package = proto_path.is_file();
    let mut go = go::Declarations::default();
    let entries = fs::read_dir(folder);
    for entry in entries.with_context(|| format!("could not list {}", folder.display()))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() {
            if name != "vendor" {
                load_tree(&entry.path(), packages)?;
            }
        } else if is_package && name.ends_with(".go") && !name.ends_with("_test.go") {
            go.add_file(&read(&entry.path())?);
        }
    }
    if is_package {
        let proto = proto::parse(&read(&proto_path)?);
        let proto = proto.with_context(|| format!("in {}", proto_path.display()))?;
        packages.insert(proto.package.clone(), Package { proto, go });
    }
    Ok(())
}

/// The trimmed lines of a Go or protobuf file, without blank lines and whole-line comments.
pub(super) fn code_lines(source: &str) -> impl Iterator<Item = &str> {
    let mut in_comment = false;
    source.lines().map(str::trim).filter(move |line| {
        let is_comment = in_comment || line.starts_with("/*");
        in_comment = is_comment && !line.contains("*/");
        !is_comment && !line.is_empty() && !line.starts_with("//")
    })
}
