//! The compiler keeps the crates apart. This does the same for the folders of the server.

use std::fs;
use std::path::{Path, PathBuf};

/// Each folder, and the others that it may import. Any may use `metrics` and the leaves.
const LAYERS: [(&str, &[&str]); 7] = [
    ("net", &["rpc", "schedule"]),
    ("programs", &["rpc", "export", "writeback"]),
    ("rpc", &["export"]),
    ("export", &["writeback"]),
    ("writeback", &[]),
    ("schedule", &[]),
    ("metrics", &[]),
];
const LEAVES: [&str; 5] = ["metrics", "store", "error", "backlog", "detached"];

fn files_below(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

#[test]
fn a_folder_imports_only_those_below_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/server/src");
    for (folder, allowed) in LAYERS {
        let files = files_below(&source.join(folder));
        for file in files.iter().filter(|file| !file.to_string_lossy().ends_with("tests.rs")) {
            let text = fs::read_to_string(file).unwrap();
            let code = text.lines().take_while(|line| *line != "mod tests {");
            let code = code.filter(|line| !line.trim_start().starts_with("//"));
            for path in code.flat_map(|line| line.split("crate::").skip(1)) {
                let module = path.split(|it: char| !it.is_ascii_lowercase() && it != '_').next();
                let module = module.filter(|module| !module.is_empty() && *module != folder);
                let is_allowed = |module| allowed.contains(&module) || LEAVES.contains(&module);
                assert!(module.is_none_or(is_allowed), "{file:?} imports crate::{path}");
            }
        }
    }
}
