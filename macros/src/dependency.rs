//! The name that a crate's Cargo.toml gives tilebake.

use std::fs;
use std::path::Path;

use toml::de::{DeTable, DeValue};

const PACKAGE: &str = "tilebake";

/// What the package in a folder knows of tilebake.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Dependency {
    /// As Rust spells it.
    Named(String),
    Absent,
}

impl Dependency {
    /// Nothing, if the folder has no manifest that can be read.
    pub(crate) fn of(folder: &Path) -> Option<Self> {
        with_manifest(folder, |manifest| {
            if text(manifest, &["package", "name"]) == Some(PACKAGE) {
                return Some(Self::Named(PACKAGE.to_owned()));
            }
            let targets = entries(manifest, "target").map(|(_, target)| target);
            let mut found = Self::Absent;
            for section in [manifest].into_iter().chain(targets) {
                for kind in ["dependencies", "dev-dependencies"] {
                    for (name, dependency) in entries(section, kind) {
                        let is_tilebake = if get(dependency, &["workspace"]).is_some() {
                            inherits_tilebake(folder, manifest, name)
                        } else {
                            is_tilebake(name, dependency)
                        };
                        if is_tilebake {
                            found = Self::Named(name.replace('-', "_"));
                        }
                    }
                }
            }
            Some(found)
        })
    }
}

fn is_tilebake(name: &str, dependency: &DeValue<'_>) -> bool {
    text(dependency, &["package"]).unwrap_or(name) == PACKAGE
}

/// Whether that is what `name` stands for in the package's workspace: the one that it names, or else the
/// nearest above it that has such a dependency.
fn inherits_tilebake(folder: &Path, manifest: &DeValue<'_>, name: &str) -> bool {
    let start = folder.join(text(manifest, &["package", "workspace"]).unwrap_or_default());
    let ask = |root: &DeValue<'_>| {
        Some(is_tilebake(name, get(root, &["workspace", "dependencies", name])?))
    };
    start.ancestors().find_map(|root| with_manifest(root, ask)).unwrap_or(name == PACKAGE)
}

fn with_manifest<T>(folder: &Path, read: impl FnOnce(&DeValue<'_>) -> Option<T>) -> Option<T> {
    let text = fs::read_to_string(folder.join("Cargo.toml")).ok()?;
    read(&DeValue::Table(DeTable::parse(&text).ok()?.into_inner()))
}

fn get<'a, 'i>(table: &'a DeValue<'i>, path: &[&str]) -> Option<&'a DeValue<'i>> {
    path.iter().try_fold(table, |table, key| Some(table.get(*key)?.get_ref()))
}

fn text<'a>(table: &'a DeValue<'_>, path: &[&str]) -> Option<&'a str> {
    get(table, path)?.as_str()
}

fn entries<'a, 'i>(
    table: &'a DeValue<'i>,
    key: &str,
) -> impl Iterator<Item = (&'a str, &'a DeValue<'i>)> + use<'a, 'i> {
    let entries = get(table, &[key]).and_then(DeValue::as_table).into_iter().flatten();
    entries.map(|(key, value)| (&**key.get_ref(), value.get_ref()))
}

#[cfg(test)]
mod tests {
    use std::{env, process};

    use super::*;

    #[test]
    fn it_is_found_wherever_cargo_would_find_it() {
        let root = env::temp_dir().join(format!("tilebake-dependency-{}", process::id()));
        let member = root.join("crates/member");
        let workspace = |folder: &Path, dependencies: &str| {
            fs::create_dir_all(folder).unwrap();
            let manifest = format!("[workspace.dependencies]\n{dependencies}");
            fs::write(folder.join("Cargo.toml"), manifest).unwrap();
        };
        workspace(&root, "tb = { package = 'tilebake' }\ntilebake = { package = 'other' }");
        workspace(&root.join("aside"), "aside = { package = 'tilebake' }");
        fs::create_dir_all(&member).unwrap();
        assert_eq!(Dependency::of(&member), None);

        for (manifest, name) in [
            ("dependencies.tilebake = '0.1'", Some("tilebake")),
            ("package.name = 'tilebake'", Some("tilebake")),
            ("[dev-dependencies.tile-bake]\npackage = 'tilebake'", Some("tile_bake")),
            ("[target.'cfg(unix)'.dependencies]\nt = { package = 'tilebake' }", Some("t")),
            ("dependencies.tb.workspace = true", Some("tb")),
            (
                "package.workspace = '../../aside'\ndependencies.aside.workspace = true",
                Some("aside"),
            ),
            ("dependencies.tilebake.workspace = true", None),
            ("dependencies.tilebake.package = 'other'", None),
            ("build-dependencies.tilebake = '0.1'", None),
        ] {
            fs::write(member.join("Cargo.toml"), manifest).unwrap();
            let expected = name.map_or(Dependency::Absent, |name| Dependency::Named(name.into()));
            assert_eq!(Dependency::of(&member), Some(expected), "{manifest}");
        }
        fs::remove_dir_all(root).unwrap();
    }
}
