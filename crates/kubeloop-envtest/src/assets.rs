mod search;

use std::path::PathBuf;

pub(crate) use search::Search;

use crate::error::{Error, Result};

pub(crate) fn find(search: &Search, name: &'static str) -> Result<PathBuf> {
    search.find(name).map_err(|searched| Error::MissingBinary { name, searched })
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    fn install(folder: &Path) -> PathBuf {
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("kube-apiserver"), "").unwrap();
        folder.join("kube-apiserver")
    }

    #[test]
    fn the_most_specific_setting_wins() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        let platform = search::platform();
        let mut search = Search { stores: vec![at("absent"), at("store")], ..Search::default() };
        let found = |search: &Search| find(search, "kube-apiserver").unwrap();

        install(&at(&format!("store/1.9.0-{platform}")));
        install(&at("store/1.99.0-plan9-mips"));
        let newest = install(&at(&format!("store/1.34.3-{platform}")));
        assert_eq!(found(&search), newest);

        search.configured = Some(at("configured"));
        search.variables.push(("KUBEBUILDER_ASSETS".into(), "".into()));
        assert_eq!(install(&at("configured")), found(&search));

        search.variables.push(("KUBEBUILDER_ASSETS".into(), at("assets").into()));
        assert_eq!(install(&at("assets")), found(&search));

        let single = install(&at("single"));
        search.variables.push(("TEST_ASSET_KUBE_APISERVER".into(), single.clone().into()));
        assert_eq!(found(&search), single);
    }

    #[test]
    fn a_mistyped_variable_is_an_error_even_with_binaries_elsewhere() {
        let root = tempfile::tempdir().unwrap();
        install(root.path());
        let search = Search {
            variables: vec![("KUBEBUILDER_ASSETS".into(), root.path().join("typo").into())],
            configured: Some(root.path().into()),
            stores: Vec::new(),
        };
        let message = find(&search, "kube-apiserver").unwrap_err().to_string();
        assert!(
            message.contains("typo/kube-apiserver") && message.contains("KUBEBUILDER_ASSETS"),
            "{message}"
        );
    }
}
