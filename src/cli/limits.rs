//! `levee limits`.

use jiff::Timestamp;
use serde::Deserialize;

use super::client::{self, Ask};
use super::error::Failure;
use super::kubectl;
use super::render::format::{self, count, counted, rate};
use super::render::{Document, blind_spots, bold, dim, plain, warning};
use crate::kube::key::KeyMap;
use crate::model::{BrakePlan, BrakeStatus, LimitsReply, Mode, Rule, RuleEffect, RuleStatus, Source};

const MAX_AFFECTED: usize = 5;

/// List the rules and brakes in force, and what they have done
#[derive(clap::Args)]
#[command(after_help = "Examples:
  levee limits
  levee limits -n shop -o json | jq '.brakes[].name'")]
pub(crate) struct Args {
    /// Leave out the rules and brakes that are aimed at other namespaces
    #[arg(long, short, value_parser = kubectl::parse_namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    flags: client::Flags,
}

pub(crate) fn run(Args { namespace, flags }: Args) -> Result<(), Failure> {
    let Some(name) = namespace else { return flags.show("limits", |page, reply| write(page, reply, "")) };
    let keys = KeyMap::new(&flags.client().get::<BrakePlan>("brake")?.key_prefixes);
    let reply = flags.reply("limits", |item| {
        let rule = item.get("settings").or(item.get("rule")).and_then(|rule| Rule::deserialize(rule).ok());
        rule.is_none_or(|rule| kubectl::may_apply_in(&rule, &name, &keys))
    })?;
    flags.print(&reply, |page, reply| write(page, reply, &format!(" for namespace {name}")))
}

fn write(page: &mut Document, reply: &LimitsReply, scope: &str) {
    blind_spots(page, &reply.status);
    if reply.status.source == Source::Watch {
        return page.line(plain("`levee watch` is outside the data path, and limits nothing. Ask a `levee serve`."));
    }
    if reply.rules.is_empty() && reply.brakes.is_empty() {
        page.line(plain(format!("No rule or brake is in force on this levee{scope}.")));
    }
    reply.brakes.iter().for_each(|it| brake(page, it, reply.status.time));
    reply.rules.iter().for_each(|it| rule(page, it, reply.status.time));
    page.gap();
    reply.brakes_unavailable.iter().for_each(|why| page.line(warning(format!("This levee applies no brakes: {why}."))));
    reply.ignored_brakes.iter().for_each(|why| page.line(warning(format!("Ignored: {why}."))));
    let shield = if reply.shield.enabled { "on" } else { "off" };
    page.line(dim(format!("auto_brake.mode is {}, and the shield is {shield}.", reply.auto_brake)));
}

fn brake(page: &mut Document, BrakeStatus { name, mode, brake, effect, summary, .. }: &BrakeStatus, now: Timestamp) {
    let end = match (brake.until, mode) {
        (Some(until), _) => format!("ends in {}, at {}", format::between(now, until), format::time(until)),
        (None, Mode::Enforce) => "automatic, ends when the loop has".into(),
        (None, Mode::Observe) => "automatic, and only reported".into(),
    };
    page.gap();
    page.line(vec![bold(name), dim(format!("  for {}; {end}", format::between(brake.since, now)))]);
    page.paragraph(2, plain(summary));
    page.items("finding", &brake.finding);
    page.items("set by", &brake.by);
    if *mode == Mode::Enforce {
        done(page, effect.as_ref(), *mode);
    }
}

fn rule(
    page: &mut Document,
    RuleStatus { name, mode, settings, effect, warnings, since, demand, summary, .. }: &RuleStatus,
    now: Timestamp,
) {
    let age = since.map(|since| format!(" for {}", format::between(since, now))).unwrap_or_default();
    page.gap();
    page.line(vec![
        bold(name),
        dim(format!("  {}{age}", if *mode == Mode::Enforce { "enforced" } else { "on trial" })),
    ]);
    page.paragraph(2, plain(summary));
    done(page, effect.as_ref(), *mode);
    if let Some(it) = demand {
        let [bytes, burst] = [it.peak_bytes_per_second, it.peak_burst_bytes].map(|bytes| format::bytes(bytes as u64));
        let writes = counted(it.peak_writes_per_second.ceil() as u64, "write");
        let writes = format!("{writes} in a second; at its rate, a burst of {}", it.peak_burst);
        let bytes = format!("{bytes} in a second; at its rate, a burst of {burst}");
        let peaks = [settings.writes_per_second.map(|_| writes), settings.bytes_per_second.map(|_| bytes)];
        page.items("highest", peaks.into_iter().flatten());
    }
    warnings.iter().for_each(|text| page.paragraph(2, warning(text)));
}

fn done(page: &mut Document, effect: Option<&RuleEffect>, mode: Mode) {
    let Some(effect) = effect else { return page.item("effect", "no write has gone over it") };
    let (would, now) =
        (if mode == Mode::Enforce { "" } else { "would have " }, effect.delayed_per_second + effect.refused_per_second);
    page.item(
        "effect",
        format!("{would}held {} and refused {}; now {}/s", count(effect.delayed), count(effect.refused), rate(now)),
    );
    page.items(
        "whom",
        effect.affected.iter().take(MAX_AFFECTED).map(|it| format!("{} ({})", it.name, count(it.count))),
    );
}
