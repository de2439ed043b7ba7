//! Imports point down the list in `src/lib.rs`, and never round in a circle among the modules of one folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

type Module = Vec<String>;

/// Each module with the paths that its code names from `crate` or `super`. Tests may import anything.
fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let path = Regex::new(r"\b(crate|super)((?:::super)*)((?:::[a-z_]+)*)(?:::\{([^;]*)\};)?").unwrap();
    let mut imports = BTreeMap::new();
    for file in
        walkdir::WalkDir::new(&source).into_iter().map(Result::unwrap).filter(|it| it.file_type().is_file())
    {
        let name = file.path().strip_prefix(&source).unwrap().with_extension("");
        let module: Module = name.iter().map(|part| part.to_str().unwrap().into()).collect();
        if module.iter().any(|part| part == "tests" || part == "world") {
            continue;
        }
        let text = fs::read_to_string(file.path()).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code: String =
            code.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
        let mut named = BTreeSet::new();
        for found in path.captures_iter(&code) {
            let depth =
                if &found[1] == "crate" { 0 } else { module.len() - 1 - found[2].matches("super").count() };
            let stem =
                [&module[..depth], &found[3].split("::").skip(1).map(String::from).collect::<Module>()]
                    .concat();
            for item in found.get(4).map_or("", |items| items.as_str()).split(',') {
                named.insert([&stem[..], &[item.trim().split("::").next().unwrap().into()]].concat());
            }
        }
        imports.insert(module, named);
    }
    imports
}

/// For each module, those beside it that it or anything inside it imports.
fn siblings() -> BTreeMap<Module, BTreeSet<Module>> {
    let (imports, mut edges) = (imports(), BTreeMap::<_, BTreeSet<_>>::new());
    for (module, named) in &imports {
        for path in named {
            let Some(fork) = module.iter().zip(path).position(|(own, other)| own != other) else { continue };
            if imports.contains_key(&path[..=fork]) {
                edges.entry(module[..=fork].to_vec()).or_default().insert(path[..=fork].to_vec());
            }
        }
    }
    edges
}

#[test]
fn a_layer_imports_only_those_listed_below_it() {
    let layers: Vec<_> = include_str!("../src/lib.rs")
        .lines()
        .filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';'))
        .collect();
    let rank = |module: &Module| layers.iter().position(|layer| *layer == module[0]).unwrap();
    let edges = siblings();
    assert!(edges[&vec!["cli".to_owned()]].len() > 5, "the imports were not found: {edges:?}");
    for (layer, imported) in edges.iter().filter(|(module, _)| module.len() == 1) {
        let above: Vec<_> = imported.iter().filter(|other| rank(other) < rank(layer)).collect();
        assert!(above.is_empty(), "{layer:?} imports {above:?}");
    }
}

#[test]
fn no_modules_of_one_folder_import_each_other() {
    let mut edges = siblings();
    // What imports nothing that is left, or is imported by nothing that is left, is in no circle.
    loop {
        let before = edges.clone();
        edges.values_mut().for_each(|imported| imported.retain(|other| before.contains_key(other)));
        edges.retain(|module, imported| {
            !imported.is_empty() && before.values().any(|others| others.contains(module))
        });
        if edges == before {
            break;
        }
    }
    let circles: Vec<_> = edges
        .iter()
        .flat_map(|(from, all)| all.iter().map(move |to| format!("{} -> {}", from.join("::"), to.join("::"))))
        .collect();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn no_command_borrows_from_another() {
    const COMMANDS: [&str; 8] = ["agent", "audit", "completions", "logs", "repair", "scan", "top", "why"];
    let is_command = |module: &Module| matches!(&module[..], [cli, name] if cli == "cli" && COMMANDS.contains(&name.as_str()));
    for (module, imported) in siblings() {
        assert!(!imported.iter().any(is_command), "{module:?} imports {imported:?}");
    }
}
