//! What kubectl's users expect: `-o json`, `-n NAMESPACE`, and an object named as `RESOURCE NAME`.

use std::ffi::OsString;

use clap::builder::NonEmptyStringValueParser;
use clap::{Arg, Command};

use super::client::{self, Ask};
use super::error::Failure;
use super::render::safe;
use crate::kube::key::{KeyMap, KeyParts};
use crate::kube::names::ResourceName;
use crate::kube::selector::Selector;
use crate::model::{Explanation, Rule};

/// Gives a command that has `--json` the other spelling of it.
pub(super) fn add_output_flag(command: Command) -> Command {
    if command.get_arguments().all(|flag| flag.get_id() != "json") {
        return command;
    }
    let output = Arg::new("output").long("output").short('o').value_name("FORMAT").value_parser(["json"]);
    let output = output.help("As in kubectl: -o json is --json").help_heading(None);
    // `mut_arg` would move the flag to the end of the list.
    let set_by_output =
        |flag: Arg| if flag.get_id() == "json" { flag.default_value_if("output", "json", "true") } else { flag };
    command.mut_args(set_by_output).arg(output)
}

/// Turns `levee -n shop top` into `levee top -n shop`, so that a command with no use for the flag still refuses it.
pub(super) fn command_first(mut words: Vec<OsString>) -> Vec<OsString> {
    let mut command = 1;
    while let Some(word) = words.get(command).and_then(|word| word.to_str()) {
        command += match word {
            "-n" | "-o" | "--namespace" | "--output" => 2,
            _ if ["-n", "-o", "--namespace=", "--output=", "--json"].iter().any(|flag| word.starts_with(flag)) => 1,
            _ => break,
        };
    }
    words.get_mut(1..=command).into_iter().for_each(|front| front.rotate_right(1));
    words
}

/// Refuses what would silently match nothing, such as a list or an unset shell variable.
pub(super) fn parse_namespace(text: &str) -> Result<String, &'static str> {
    let is_one = !text.is_empty() && !text.contains(['/', ',', '*']);
    is_one.then(|| text.into()).ok_or("expected the name of one namespace")
}

/// The namespace that a rule is confined to, if any. It may hold a `*`.
pub(super) fn namespace_of(rule: &Rule, keys: &KeyMap) -> Option<String> {
    let selector = Selector::new([&rule.resource, &rule.namespace, &rule.prefix, &rule.key], keys).ok()?;
    let of_key = selector.key.as_ref().and_then(|key| keys.parse(key.spelled.as_bytes()).namespace);
    let of_prefix = selector.parts_of_prefix(keys).and_then(|parts| parts.namespace);
    selector.namespace.as_deref().or(of_key).or(of_prefix).map(String::from)
}

pub(super) fn may_apply_in(rule: &Rule, namespace: &str, keys: &KeyMap) -> bool {
    let anything_there = KeyParts { namespace: Some(namespace), ..keys.parse(b"") };
    let selector = Selector::new([&None, &namespace_of(rule, keys), &None, &None], keys);
    selector.is_ok_and(|selector| selector.matches(b"", &anything_there))
}

#[derive(clap::Args)]
pub(super) struct ObjectName {
    /// An etcd key, or RESOURCE/[NAMESPACE/]NAME
    #[arg(index = 1, value_parser = NonEmptyStringValueParser::new())]
    target: Option<String>,
    /// The object's name, after a resource alone
    #[arg(index = 2, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// The object's namespace [default: default, for a built-in resource that has namespaces]
    #[arg(long, short, value_parser = parse_namespace)]
    pub(super) namespace: Option<String>,
}

impl ObjectName {
    /// In one word, as the API takes it.
    pub(super) fn spelled(&self, levee: &mut impl Ask) -> Result<Option<String>, Failure> {
        let typed = match (&self.target, &self.name) {
            (None, _) => return Ok(None),
            (Some(target), None) => target.clone(),
            (Some(resource), Some(name)) if !resource.contains('/') && !name.contains('/') => {
                format!("{resource}/{name}")
            }
            _ => return Err(Failure::Usage("expected one object, as RESOURCE NAME or RESOURCE/NAME".into())),
        };
        match typed.split('/').collect::<Vec<_>>()[..] {
            ["", ..] => {
                let own = KeyMap::default().parse(typed.as_bytes()).namespace;
                own.map_or(Ok(()), |own| self.check_namespace(&typed, own))?;
            }
            [resource, name] if !name.is_empty() => {
                let built_in = ResourceName::parse(resource).and_then(|resource| resource.is_namespaced());
                // Outside Kubernetes, `jobs/1` may be a whole key.
                let path = client::path("key", [("key", typed.as_str())]);
                let mut is_whole_key = || levee.get::<Explanation>(&path).is_ok_and(|reply| reply.key == typed);
                match (&self.namespace, built_in) {
                    (Some(namespace), Some(true) | None) => return Ok(Some(format!("{resource}/{namespace}/{name}"))),
                    (None, Some(true)) if !is_whole_key() => return Ok(Some(format!("{resource}/default/{name}"))),
                    _ => {}
                }
            }
            [_, own, _] => self.check_namespace(&typed, own)?,
            _ => {}
        }
        Ok(Some(typed))
    }

    pub(super) fn check_namespace(&self, typed: &str, own: &str) -> Result<(), Failure> {
        match self.namespace.as_ref().filter(|given| *given != own) {
            Some(given) => {
                Err(Failure::Usage(safe(&format!("{typed} is in namespace {own}, but --namespace is {given}"))))
            }
            None => Ok(()),
        }
    }
}
