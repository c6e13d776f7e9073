//! A quick check, without building, that each page lists the dependencies that its example needs.

use std::fs;

use super::FrontPage;
use crate::shell;

/// The crates that `example` starts a path with, and that `manifest` does not list.
fn unlisted(manifest: &str, example: &str) -> Vec<String> {
    let listed = |name: &str| {
        manifest.lines().any(|line| line.replace('-', "_").starts_with(&format!("{name} = ")))
    };
    let is_crate = |name: &str| {
        name.starts_with("kube")
            || ["anyhow", "futures", "k8s_openapi", "serde", "serde_json", "tokio", "tokio_util"]
                .contains(&name)
    };
    let paths = example.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
    let roots = paths.filter_map(|path| Some(path.split_once("::")?.0));
    roots.filter(|root| is_crate(root) && !listed(root)).map(String::from).collect()
}

#[test]
fn a_missing_dependency_is_named() {
    let example = "use kubeloop_core::KindOf; #[tokio::main] fn main() { kube::Api::all() }";
    assert_eq!(
        unlisted("kube-client = \"5\"\nkubeloop-core = \"0.1\"", example),
        ["tokio", "kube"]
    );
}

#[test]
fn every_front_page_has_a_whole_program_and_its_dependencies() {
    let mut checked = 0;
    for folder in fs::read_dir(shell::root().join("crates")).unwrap() {
        let folder = folder.unwrap().path();
        if fs::read_to_string(folder.join("Cargo.toml")).unwrap().contains("publish = false") {
            continue;
        }
        let (name, page) = (folder.display(), FrontPage::read(&folder).unwrap());
        let (manifest, example) = (&page.dependencies, &page.program);
        assert!(example.contains("fn main()"), "{name} needs a whole program");
        let is_hidden = |line: &str| line.trim_start().starts_with("# ");
        assert!(!example.lines().any(is_hidden), "{name} hides lines that a copy would need");
        assert_eq!(unlisted(manifest, example), [""; 0], "{name} does not list these");
        checked += 1;
    }
    assert!(checked > 0);
}
