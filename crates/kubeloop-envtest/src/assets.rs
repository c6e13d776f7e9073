//! The binaries as a test meets them: found, installed on request, or missing with advice.

use std::path::PathBuf;

use parking_lot::Mutex;

pub(crate) use crate::installer::search::Search;
use crate::{
    error::{Context, Error, Result},
    installer::{self, CONTROLLER_MANAGER, CONTROLLER_MANAGER_ADVICE, Options, REQUIRED},
};

const OPT_IN: &str = "KUBELOOP_ENVTEST_INSTALL";
const COMMAND: &str = "`cargo install kubeloop-envtest --features k8s-openapi/latest && \
    kubeloop-envtest install`";

pub(crate) fn find(search: &Search, name: &'static str) -> Result<PathBuf> {
    search.find(name).map_err(|searched| {
        let advice = match search.pinned(name) {
            Some((variable, _))
                if name == CONTROLLER_MANAGER && variable == "KUBEBUILDER_ASSETS" =>
            {
                format!("point TEST_ASSET_KUBE_CONTROLLER_MANAGER at one, or unset {variable}")
            }
            Some((variable, _)) => format!("correct or unset {variable}"),
            None if name == CONTROLLER_MANAGER => format!("{CONTROLLER_MANAGER_ADVICE}: {COMMAND}"),
            None => format!(
                "to download it, run the tests once with {OPT_IN}=1, or run {COMMAND}; \
                 or set KUBEBUILDER_ASSETS to a folder that has it"
            ),
        };
        Error::MissingBinary { name, searched, advice }
    })
}

/// Installs what is missing, if the user has asked for that.
pub(crate) async fn install_on_request(search: &Search) -> Result<()> {
    /// Kept so that a hundred tests do not each wait for the same download to fail.
    static FAILURE: Mutex<Option<String>> = Mutex::new(None);

    let is_needed = |search: &Search| REQUIRED.iter().any(|name| search.lacks(name));
    let Some(options) = requested(search)?.filter(|_| is_needed(search)) else { return Ok(()) };
    let search = search.clone();
    let install = tokio::task::spawn_blocking(move || {
        let mut failure = FAILURE.lock();
        if failure.is_none() && is_needed(&search) {
            *failure =
                installer::install(&search, &options).err().map(|error| format!("{error:#}"));
        }
        failure.clone().map_or(Ok(()), Err)
    });
    let action = "install the control plane's binaries";
    install.await.step(action)?.step(action)
}

fn requested(search: &Search) -> Result<Option<Options>> {
    let Some(value) = search.variable(OPT_IN) else { return Ok(None) };
    match value.to_str() {
        Some("0" | "false") => Ok(None),
        Some("1" | "true") => Ok(Some(Options::default())),
        Some("archive") => Ok(Some(Options { archive: true, ..Options::default() })),
        _ => Err(Error::Setting {
            setting: OPT_IN,
            problem: format!("is {value:?}, not 1, 0 or archive"),
        }),
    }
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
        let platform = installer::search::platform();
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
            message.contains("typo/kube-apiserver")
                && message.ends_with("; correct or unset KUBEBUILDER_ASSETS"),
            "{message}"
        );
    }

    #[test]
    fn a_bare_file_name_is_not_left_for_path_to_resolve() {
        let variables = vec![("TEST_ASSET_ETCD".into(), "Cargo.toml".into())];
        let found = find(&Search { variables, ..Search::default() }, "etcd").unwrap();
        assert_eq!(found, std::env::current_dir().unwrap().join("Cargo.toml"));
    }
}
