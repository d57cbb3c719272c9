//! `levee check`.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::analysis::kind_names;
use crate::cli::error::Failure;
use crate::config::{Config, file};
use crate::kube::key::printable;
use crate::kube::key_pattern::redacted;
use crate::limit::explain;
use crate::model::Source;

/// Validate a configuration file and explain its rules
#[derive(clap::Args)]
#[command(after_help = "The files that the configuration names need not exist.

Examples:
  levee check /etc/levee/levee.toml
  levee check --print /dev/null      # every default")]
pub(crate) struct Args {
    /// A TOML configuration
    file: PathBuf,
    /// Print the settings in force, defaults included, instead
    #[arg(long)]
    print: bool,
}

pub(crate) fn run(Args { file: path, print }: Args) -> Result<(), Failure> {
    let config = file::read(&path).and_then(|text| file::parse(&path, &text, &kind_names()));
    let mut config = config.map_err(|error| Failure::Usage(error.to_string()))?;
    config.validate(role(&config)).map_err(|error| Failure::Usage(format!("{}: {error}", path.display())))?;
    let mut out = io::stdout().lock();
    if print {
        let keys = config.key_map();
        config.limits.rule.iter_mut().for_each(|rule| *rule = rule.redacted(&keys));
        let silenced = config.findings.silence.iter_mut().flat_map(|silence| [&mut silence.key, &mut silence.prefix]);
        silenced.flatten().for_each(|typed| *typed = redacted(typed, &keys));
        let settings = toml::to_string(&config).map_err(|error| Failure::Failed(error.to_string()))?;
        return Ok(out.write_all(settings.as_bytes())?);
    }
    writeln!(out, "{} is valid.", path.display())?;
    if let Err(unmet) = config.validate(Source::Proxy) {
        writeln!(out, "For levee serve, flags must supply more. {unmet}.")?;
    }
    Ok(describe(&config, &mut out)?)
}

/// Settings that say nothing of the listener are meant for `watch`, or leave the listener to flags.
pub(super) fn role(config: &Config) -> Source {
    let listens = config.listen != Config::default().listen
        || [&config.cert_file, &config.key_file, &config.trusted_ca_file].iter().any(|file| file.is_some());
    if listens { Source::Proxy } else { Source::Watch }
}

fn describe(config: &Config, out: &mut impl Write) -> io::Result<()> {
    let keys = config.key_map();
    if config.limits.rule.is_empty() {
        writeln!(out, "It has no rules, so nothing is limited.")?;
    }
    for rule in &config.limits.rule {
        let (name, mode) = (printable(rule.name.as_bytes()), rule.mode.unwrap_or(config.limits.mode));
        writeln!(out, "Rule \"{name}\" ({mode}) {}", explain::sentence(rule, mode, &keys))?;
        for warning in explain::warnings(rule, &keys) {
            writeln!(out, "  warning: {warning}.")?;
        }
    }
    let shield = if config.shield.enabled { "on" } else { "off, and only counts what it would save" };
    writeln!(out, "The shield is {shield}.")
}
