//! The crate's modules form layers.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// What the `use crate::…` lines of a file begin with.
fn imports(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    let mut found = Vec::new();
    for statement in text.split("\nuse crate::").skip(1) {
        let mut depth = 0;
        let tree = statement.split(';').next().unwrap().trim_start_matches('{');
        let items = tree.split(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == ',' && depth == 0
        });
        let first_word = |item: &str| item.trim().split([':', '}']).next().unwrap().to_owned();
        found.extend(items.map(first_word).filter(|word| !word.is_empty()));
    }
    found
}

#[test]
fn no_module_imports_itself_through_others() {
    let mut modules = BTreeMap::<String, BTreeSet<String>>::new();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let files = match fs::read_dir(&path) {
            Ok(folder) => folder.map(|entry| entry.unwrap().path()).collect(),
            Err(_) => vec![path],
        };
        if name != "tests" {
            modules.entry(name).or_default().extend(files.iter().flat_map(|file| imports(file)));
        }
    }
    assert!(modules["run"].contains("supervisor"));
    // An import through the crate's root names no module, and so is left over too.
    let mut below = BTreeSet::new();
    while let Some(name) =
        modules.iter().find(|(_, uses)| uses.is_subset(&below)).map(|it| it.0.clone())
    {
        modules.remove(&name);
        below.insert(name);
    }
    assert_eq!(modules, BTreeMap::new());
}
