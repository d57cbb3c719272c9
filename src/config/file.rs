//! Reads a configuration file, and says where it is wrong.

use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use super::audit::AuditSettings;
use super::limits::BrakeSettings;
use super::{Config, text};
use crate::kube::key::KeyMap;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Error {
    #[error("{}: cannot read it: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error("{}:{line}: {setting}: {problem}", path.display())]
    Wrong { path: PathBuf, line: usize, setting: String, problem: String },
}

pub(crate) fn read(path: &Path) -> Result<String, Error> {
    text::read(path).map_err(|cause| Error::Unreadable { path: path.into(), cause: cause.to_string() })
}

/// `kinds` are the kinds of finding that a silence may name.
pub(crate) fn parse(path: &Path, text: &str, kinds: &[&str]) -> Result<Config, Error> {
    let wrong = |offset: usize, setting: String, problem: &str| Error::Wrong {
        path: path.into(),
        line: text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1,
        setting: setting.replace(char::is_control, " "),
        problem: without_strings(problem.trim()).replace(char::is_control, " "),
    };
    let start = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
    let table = DeTable::parse(text).map_err(|error| {
        let setting = setting_on_line(text, start(&error)).unwrap_or("not valid TOML");
        wrong(start(&error), setting.into(), error.message())
    })?;
    let mut config: Config = serde_path_to_error::deserialize(toml::de::Deserializer::from(table.clone()))
        .map_err(|error| wrong(start(error.inner()), error.path().to_string(), error.inner().message()))?;
    config.resolve_silences();
    let checked = config.limits.validate().and_then(|()| config.brakes.validate(&config.key_map()));
    checked.and_then(|()| config.findings.validate(kinds)).map_err(|invalid| {
        wrong(locate(&DeValue::Table(table.into_inner()), &invalid.setting), invalid.setting, &invalid.expected)
    })?;
    // Bytes that are not text are harmless in a comment, but would turn a path or a prefix into another one.
    if toml::to_string(&config).is_ok_and(|values| values.contains(char::REPLACEMENT_CHARACTER)) {
        let in_a_value = |(at, _): &(usize, _)| setting_on_line(text, *at).is_some();
        let at = text.match_indices(char::REPLACEMENT_CHARACTER).find(in_a_value).unwrap_or_default().0;
        return Err(wrong(at, "not valid text".into(), "expected UTF-8, or UTF-16 with a byte-order mark"));
    }
    Ok(config)
}

/// The file without its rules and thresholds, if all else in it is certain: it is TOML, its top level has no mistake,
/// and no top-level setting has slipped into a section.
pub(super) fn without_rules(text: &str) -> Option<Config> {
    fn holds_any(value: &toml::Value, names: &serde_json::Value) -> bool {
        let is_one = |name: &str| names.get(name.to_lowercase().replace('-', "_")).is_some();
        match value {
            toml::Value::Table(table) => table.iter().any(|(name, value)| is_one(name) || holds_any(value, names)),
            toml::Value::Array(list) => list.iter().any(|value| holds_any(value, names)),
            _ => false,
        }
    }
    let (mut table, defaults) = (text.parse::<toml::Table>().ok()?, serde_json::to_value(Config::default()).ok()?);
    if table.iter().any(|(_, value)| holds_any(value, &defaults)) {
        return None;
    }
    // With the default `[audit]` in place of a sound one, rotation would overwrite files that were to be kept.
    table.retain(|name, value| {
        // Nor may a mistake elsewhere turn on the brakes that the file turns off.
        let has_sound_brakes =
            || value.clone().try_into().is_ok_and(|it: BrakeSettings| it.validate(&KeyMap::default()).is_ok());
        !defaults[name].is_object()
            || name == "brakes" && has_sound_brakes()
            || name == "audit" && value.clone().try_into::<AuditSettings>().is_ok()
    });
    parse(Path::new(""), &toml::to_string(&table).ok()?, &[]).ok()
}

/// serde quotes a string that is in the wrong place, and that may be a password.
fn without_strings(problem: &str) -> String {
    let around = problem.split_once(": string \"").zip(problem.rsplit_once("\", expected "));
    around.map_or(problem.into(), |((before, _), (_, after))| format!("{before}: a string, expected {after}"))
}

/// Only a word that is spelled as settings are, since the file may be a key or a token that was given by mistake.
fn setting_on_line(text: &str, offset: usize) -> Option<&str> {
    let start = text.get(..offset)?.rfind('\n').map_or(0, |newline| newline + 1);
    let name = text.get(start..)?.lines().next()?.split_once('=')?.0.trim();
    ((1..100).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_lowercase() || b"_-.".contains(&byte)))
        .then_some(name)
}

/// The offset of a setting such as `limits.rule[2].burst`, or of the nearest table around it.
fn locate(mut value: &DeValue<'_>, setting: &str) -> usize {
    let mut offset = 0;
    for step in setting.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
        let Some(next) = step.parse::<usize>().map_or_else(|_| value.get(step), |index| value.get(index)) else {
            break;
        };
        (offset, value) = (next.span().start, next.get_ref());
    }
    offset
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn error(text: &str) -> String {
        parse(Path::new("levee.toml"), text, &["fight", "hot_key"]).unwrap_err().to_string()
    }

    #[test]
    fn an_error_names_file_line_setting_and_what_was_expected() {
        let rules = "[[limits.rule]]\nname = 'a'\nwrites_per_second = 1\n[[limits.rule]]\nname = 'b'\n";
        for (tail, expected) in [
            ("", "levee.toml:4: limits.rule[1].writes_per_second: expected this, bytes_per_second, or both"),
            ("writes_per_second = 0", "levee.toml:6: limits.rule[1].writes_per_second: expected a number from"),
            ("writes_per_second = nan", "levee.toml:6: limits.rule[1].writes_per_second: expected a number from"),
            ("per = 'pod'", "levee.toml:6: limits.rule[1].per: unknown variant `pod`, expected one of `key`"),
            ("max_delay = 5", "levee.toml:6: limits.rule[1].max_delay: invalid type: integer `5`, expected a duration"),
            ("brust = 5", "levee.toml:6: limits.rule[1].brust: unknown field `brust`, expected one of `name`"),
            ("max_delay = 1s", "levee.toml:6: max_delay: "),
            ("bytes_per_second = 1\ninclude_protected = true", "levee.toml:7: limits.rule[1].include_protected: "),
        ] {
            let error = error(&format!("{rules}{tail}"));
            assert!(error.starts_with(expected), "{error}");
        }
        assert!(error("\nlisten = 'nowhere'").starts_with("levee.toml:2: listen: expected host:port"));
    }

    #[test]
    fn a_wrong_setting_says_what_was_expected() {
        for (text, expected) in [
            ("findings.hot_writes_per_second = 0", "a rate above zero"),
            ("findings.misses_per_second = nan", "a rate above zero"),
            ("findings.large_value_bytes = 0", "a size above zero"),
            ("findings.crowd_keys = 1", "from 2 to 256"),
            ("[[findings.silence]]", "findings.silence[0]: expected a key, prefix"),
            ("findings.silence = [{name = 'x'}]", "unknown field `name`"),
            ("ranges.expected_service_cidrs = ['10.0.0.0/8,fd00::/108']", "one CIDR"),
            ("ranges.expected_node_ports = '10.0.0.0/8'", "ports such as"),
            ("ranges.filling_percent = 0.8", "from 1 to 100"),
            ("ranges.churn_per_minute = 0", "above 0"),
            ("ranges.leak_grace = '10ms'", "at least 1s"),
            ("ranges.poll_interval = '1m'", "at most 10s"),
            ("etcd = [1]", "etcd: expected a URL or a list of URLs"),
        ] {
            let error = error(&format!("\n{text}"));
            assert!(error.starts_with("levee.toml:2: ") && error.contains(expected), "{text}: {error}");
        }
        let expected = "levee.toml:2: findings.silence[0].kinds: expected some of `fight`, `hot_key`";
        assert_eq!(error("[[findings.silence]]\nkinds = ['hotkey']"), expected);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_error_points_into_the_file(text in r#"((\[\[limits.rule\]\]|\[limits\]|(name|burst|mode|é) = (1|"a"|\[|))\n){0,6}"#) {
            if let Err(Error::Wrong { line, .. }) = parse(Path::new("x"), &text, &[]) {
                prop_assert!((1..=text.lines().count() + 1).contains(&line));
            }
        }
    }
}
