//! The shape of `src/`: imports point down, no files import each other in a circle, and a type's name has one meaning.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::{read, source, write};

/// A module may import those in its own layer and in the layers before it.
const LAYERS: &str = "wire < kube < model < config < telemetry net < queue audit usage < limit < analysis < etcd < proxy \
    < admin < app < cli < internal";
/// These are always read together with their module's name.
const SHARED_NAMES: [&str; 2] = ["Error", "Args"];

type ModulePath = Vec<String>;

/// What is left of a crate without its tests. Files are named from `src/`.
#[derive(Default)]
struct Crate {
    root: PathBuf,
    files: BTreeMap<ModulePath, String>,
    /// Each path as it is written, with the module that it is written in.
    paths: Vec<(ModulePath, ModulePath)>,
    /// What `use` calls a path, by module and name.
    aliases: BTreeMap<(ModulePath, String), ModulePath>,
    types: BTreeMap<String, Vec<String>>,
}

impl Crate {
    fn read(root: PathBuf) -> Self {
        let mut all = Self { root, ..Self::default() };
        all.read_file(&[], "lib.rs".into());
        all
    }

    fn read_file(&mut self, module: &[String], file: String) {
        let tokens = read(self.root.join(&file)).parse().unwrap_or_else(|error| panic!("{file}: {error}"));
        self.files.insert(module.into(), file);
        self.scan(module, tokens, false);
    }

    /// Tokens rather than syntax, so that paths inside macros count too.
    fn scan(&mut self, module: &[String], tokens: TokenStream, in_impl: bool) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let words: Vec<_> = tokens.iter().map(word).collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let (mut at, mut opens_impl) = (0, false);
        while at < tokens.len() {
            let (rest, length_to) = (&words[at..], |ends: &[&str]| words[at..].iter().position(|w| ends.contains(w)));
            at += match (rest, &tokens[at..]) {
                (["#", "[cfg(test)]", ..], _) => {
                    let item = length_to(&["fn", "impl", "struct", "type", ",", ";", "{}"]).map(|at| rest[at]);
                    length_to(if item == Some(",") { &[","] } else { &[";", "{}"] }).map_or(rest.len(), |end| end + 1)
                }
                (["pub", "()", ..], _) => 2,
                (["mod", name, ..], [_, _, body, ..]) => {
                    let child = [module, &[name.to_string()]].concat();
                    if let TokenTree::Group(body) = body {
                        self.files.insert(child.clone(), self.files[module].clone());
                        self.scan(&child, body.stream(), false);
                    } else {
                        let files = [".rs", "/mod.rs"].map(|end| child.join("/") + end);
                        let file = files.into_iter().find(|file| self.root.join(file).exists());
                        self.read_file(&child, file.unwrap_or_else(|| panic!("no file for {child:?}")));
                    }
                    3
                }
                (["use", next, ..], tokens) if *next != "<" => {
                    let end = length_to(&[";"]).unwrap();
                    self.import(module, &[], &tokens[1..end]);
                    end
                }
                (
                    [keyword @ ("struct" | "enum" | "union" | "trait" | "type"), name, ..],
                    [_, TokenTree::Ident(_), ..],
                ) => {
                    if !(in_impl && *keyword == "type") {
                        self.types.entry(name.to_string()).or_default().push(self.files[module].clone());
                    }
                    opens_impl = *keyword == "trait";
                    2
                }
                ([_, ":", ":", ..], [TokenTree::Ident(_), ..]) => {
                    let more = rest[1..].chunks(3).take_while(|step| matches!(step, [":", ":", _])).count();
                    let path = rest.iter().step_by(3).take(more + 1).map(|name| name.to_string()).collect();
                    self.paths.push((module.into(), path));
                    more.max(1) * 3
                }
                ([text, ..], [TokenTree::Group(group), ..]) => {
                    self.scan(module, group.stream(), opens_impl);
                    opens_impl &= *text != "{}";
                    1
                }
                _ => {
                    opens_impl |= rest[0] == "impl";
                    1
                }
            };
        }
    }

    fn import(&mut self, module: &[String], prefix: &[String], tree: &[TokenTree]) {
        for branch in tree.split(|token| word(token) == ",").filter(|branch| !branch.is_empty()) {
            let names = branch.iter().filter(|token| matches!(token, TokenTree::Ident(_))).map(word);
            let mut path: Vec<_> = prefix.iter().cloned().chain(names).collect();
            if let Some(TokenTree::Group(group)) = branch.last() {
                self.import(module, &path, &group.stream().into_iter().collect::<Vec<_>>());
                continue;
            }
            path.pop_if(|last| last == "self");
            let name = path.last().unwrap().clone();
            path.truncate(path.iter().position(|name| name == "as").unwrap_or(path.len()));
            self.aliases.insert((module.into(), name), path.clone());
            self.paths.push((module.into(), path));
        }
    }

    /// The innermost module that `path` names. Absent if it starts outside the crate, or with no module.
    fn resolve(&self, module: &[String], path: &[String]) -> Option<ModulePath> {
        let path = match self.aliases.get(&(module.into(), path[0].clone())) {
            Some(full) if full[0] != path[0] => [full, &path[1..]].concat(),
            _ => path.into(),
        };
        let mut found = None;
        for name in path {
            let here: &[String] = found.as_deref().unwrap_or(module);
            found = Some(match &*name {
                "crate" => Vec::new(),
                "self" => here.into(),
                "super" => here[..here.len() - 1].into(),
                _ => match [here, &[name]].concat() {
                    child if self.files.contains_key(&child) => child,
                    _ => break,
                },
            });
        }
        found
    }

    /// Each file, and another that it imports from. A re-export is an import like any other.
    fn imports(&self) -> BTreeSet<(&str, &str)> {
        let files = |(module, path): &(ModulePath, ModulePath)| {
            Some((&*self.files[module], &*self.files[&self.resolve(module, path)?]))
        };
        self.paths.iter().filter_map(files).filter(|(from, to)| from != to).collect()
    }

    fn upward_imports(&self) -> Vec<String> {
        let top = |file: &str| file.split(['/', '.']).next().unwrap().to_owned();
        let layer = |file| LAYERS.split('<').position(|layer| layer.split(' ').any(|name| name == top(file)));
        let forbidden = |&(from, to): &(_, _)| {
            from != "lib.rs" && (layer(from) < layer(to) || (top(from) == "proxy" && top(to) == "analysis"))
        };
        let tops = self.files.iter().filter(|(module, _)| module.len() == 1).map(|(_, file)| file);
        let unplaced = tops.filter(|file| layer(file).is_none()).map(|file| format!("{file} is in no layer"));
        unplaced
            .chain(self.imports().into_iter().filter(forbidden).map(|(from, to)| format!("{from} -> {to}")))
            .collect()
    }

    /// Each import that lies on a circle, with the shortest way back.
    fn circles(&self) -> Vec<String> {
        let imports = self.imports();
        let circle = |&(from, to): &(&'_ str, &'_ str)| {
            let (mut ways, mut seen) = (VecDeque::from([vec![to]]), BTreeSet::from([to]));
            while let Some(mut way) = ways.pop_front() {
                let last = *way.last().unwrap();
                if last == from {
                    // Every import of one circle then gives the same line.
                    let first = (0..way.len()).min_by_key(|at| way[*at]).unwrap();
                    way.rotate_left(first);
                    return Some(format!("{} -> {}", way.join(" -> "), way[0]));
                }
                let next = imports.iter().filter(|(from, to)| *from == last && seen.insert(to));
                ways.extend(next.map(|(_, to)| [&way[..], &[to]].concat()));
            }
            None
        };
        imports.iter().filter_map(circle).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn repeated_names(&self) -> Vec<String> {
        let repeated = self.types.iter().filter(|(name, files)| files.len() > 1 && !SHARED_NAMES.contains(&&***name));
        repeated.map(|(name, files)| format!("{name}: {}", files.join(", "))).collect()
    }
}

/// A token's text. Of a group only its brackets, unless it is the attribute that marks test code.
fn word(token: &TokenTree) -> String {
    match token {
        TokenTree::Group(group) => match group.delimiter() {
            Delimiter::Brace => "{}".into(),
            Delimiter::Bracket if group.to_string().replace(' ', "") == "[cfg(test)]" => "[cfg(test)]".into(),
            Delimiter::Bracket => "[]".into(),
            _ => "()".into(),
        },
        other => other.to_string(),
    }
}

#[track_caller]
fn assert_none(what: &str, offences: Vec<String>) {
    assert!(offences.is_empty(), "{} {what}:\n{}\n", offences.len(), offences.join("\n"));
}

#[test]
fn imports_point_down() {
    assert_none("imports break the order", Crate::read(source("src")).upward_imports());
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_none("circles", Crate::read(source("src")).circles());
}

#[test]
fn no_two_types_share_a_name() {
    assert_none("names have several types", Crate::read(source("src")).repeated_names());
}

#[test]
fn each_offence_is_found_and_test_code_is_not() {
    let dir = lab::scratch();
    for (file, code) in [
        ("lib.rs", "mod wire; mod proxy; mod analysis; mod cli; mod stray; #[cfg(test)] mod absent;"),
        ("wire.rs", "struct Error; struct Row; fn f() { println!(\"crate::proxy::X {}\", crate::cli::top::X) }"),
        ("proxy.rs", "use crate::{analysis::{self as a}, wire::Row}; impl T for U { type Row = (); } // crate::cli::X"),
        ("analysis.rs", "enum Error {} #[cfg(test)] mod tests { use crate::cli::X; struct Row; }"),
        ("cli/mod.rs", "mod top; mod a; mod b; mod c; pub use self::a::A; fn run() { b::run() }"),
        ("stray.rs", ""),
        ("cli/top.rs", "fn f() { struct Row; }"),
        ("cli/a.rs", "use super::*;"),
        ("cli/b.rs", "pub(in crate::cli) fn run() { super::c::run() }"),
        ("cli/c.rs", "mod inner { use super::super::b::run; }"),
    ] {
        write(&dir.path().join(file), code);
    }
    let found = Crate::read(dir.path().into());
    assert_eq!(found.upward_imports(), ["stray.rs is in no layer", "proxy.rs -> analysis.rs", "wire.rs -> cli/top.rs"]);
    assert_eq!(found.circles(), ["cli/a.rs -> cli/mod.rs -> cli/a.rs", "cli/b.rs -> cli/c.rs -> cli/b.rs"]);
    assert_eq!(found.repeated_names(), ["Row: wire.rs, cli/top.rs"]);
}
