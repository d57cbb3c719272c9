//! `levee brake` and `levee release`: the only commands that write to etcd.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::client::{self, Ask, Client};
use super::error::Failure;
use super::kubectl::{ObjectName, namespace_of};
use super::render::format::{self, rate};
use super::render::{Output, bold, plain, print_json, safe, warning};
use crate::config::Config;
use crate::config::address::Endpoint;
use crate::config::flags::EtcdAccessFlags;
use crate::config::limits::LimitSettings;
use crate::etcd::Etcd;
use crate::etcd::brakes::{BrakeKey, BrakeWriter};
use crate::kube::key::{KeyMap, shown};
use crate::limit::{brakes, explain};
use crate::model::{Brake, BrakePlan, Explanation, LimitsReply, RATE_SECONDS, ResourceList, Rule};

/// Slow one trouble on every sidecar, for a time
#[derive(clap::Args)]
#[command(after_help = "Examples:
  levee brake fight-1c291ca3
  levee brake deployment web -n shop --for 2h
  levee brake cm/default/foo --rate 0")]
#[command(mut_arg("target", |arg| arg.required(true).help("A finding's id, an etcd key, or RESOURCE/[NAMESPACE/]NAME")))]
pub(crate) struct Args {
    #[command(flatten)]
    object: ObjectName,
    /// How long it lasts, up to a day
    #[arg(long = "for", default_value = "30m", value_name = "TIME", value_parser = parse_length)]
    length: Duration,
    /// Writes a second; 0 holds and then refuses them all [default: that of the finding's rule, or 1]
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    #[command(flatten)]
    access: BrakeAccess,
}

/// End a brake
#[derive(clap::Args)]
#[command(after_help = "Examples:
  levee release deployments/shop/web
  levee release --all")]
#[command(mut_arg("target", |arg| arg.required_unless_present("all").help("What `levee brake` was given, or the brake's name")))]
pub(crate) struct ReleaseArgs {
    #[command(flatten)]
    object: ObjectName,
    /// End every brake, or with --namespace those that are aimed at that namespace alone
    #[arg(long, conflicts_with = "target")]
    all: bool,
    #[command(flatten)]
    access: BrakeAccess,
}

#[derive(clap::Args)]
#[command(mut_arg("etcd_certfile", |flag| flag.requires("etcd_keyfile")))]
#[command(mut_arg("etcd_keyfile", |flag| flag.requires("etcd_certfile")))]
struct BrakeAccess {
    /// etcd members [default: those of the levee that answers, with its certificates]
    #[arg(long, env = "LEVEE_ETCD", value_name = "URL[,URL]", value_delimiter = ',')]
    etcd: Vec<Endpoint>,
    #[command(flatten)]
    files: EtcdAccessFlags,
    #[command(flatten)]
    flags: client::Flags,
}

fn parse_length(text: &str) -> Result<Duration, &'static str> {
    let fits = |length: &Duration| (1..=Brake::MAX_SECONDS as u64).contains(&length.as_secs());
    humantime::parse_duration(text).ok().filter(fits).ok_or("expected a time from 1s to 24h, such as 30m")
}

pub(crate) fn run(Args { object, length, rate, access }: Args) -> Result<(), Failure> {
    let mut levee = access.flags.client();
    let target = object.spelled(&mut levee)?.unwrap_or_default();
    let plan: BrakePlan = levee.get(&client::path("brake", [("target", target.as_str())]))?;
    let cannot = |why: &str| Failure::Usage(safe(&format!("cannot brake {target}: {why}")));
    let mut brake = plan.brake.clone().ok_or_else(|| cannot(plan.refusal.as_deref().unwrap_or_default()))?;
    let keys = KeyMap::new(&plan.key_prefixes);
    if let Some(aimed_at) = namespace_of(&brake.rule, &keys) {
        object.check_namespace(&target, &aimed_at)?;
    }
    brake.rule.writes_per_second = rate.or(brake.rule.writes_per_second);
    let limits = LimitSettings { rule: vec![brake.rule.clone()], ..LimitSettings::default() };
    limits.validate().map_err(|invalid| cannot(&format!("--rate: {}", invalid.expected)))?;
    brake.since = Timestamp::now();
    brake.until = brake.since.checked_add(SignedDuration::from_secs(length.as_secs() as i64)).ok();
    brake.by = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
    let summary = explain::brake(&brake, &keys);
    let mut warnings = vec!["A controller waits for its held write, so its work on other objects may wait too."];
    if rate == Some(0.0) {
        warnings.push("At a rate of 0 your own edits that match will fail too, until you release the brake.");
    }
    let json = access.flags.json;
    if !json {
        Output::print(|page| {
            page.paragraph(0, plain(format!("On every sidecar, {} {summary}", brake.rule.name)));
            warnings.iter().for_each(|text| page.paragraph(0, warning(text)));
        })?;
    }

    let (key, before) = (format!("{}brakes/{}", plan.prefix, brake.rule.name), commit_rate(&mut levee, &brake.rule));
    let written = access.with_etcd(Some(&plan), &levee, async |etcd, stored| {
        // The lease outlasts the brake, so that sidecars can tell its end from a release.
        etcd.put(&key, json!(brake).to_string(), length.as_secs() as i64 + 2).await?;
        if let Some(old) = stored.iter().find(|old| old.key == key.as_bytes() && as_brake(old).is_some()) {
            etcd.revoke(old.lease).await;
        }
        Ok(())
    });
    if let Err(why) = written {
        let rule = Rule { name: brake.rule.name.replacen(Brake::NAME_PREFIX, "slow-", 1), ..brake.rule };
        let rule =
            toml::to_string(&BTreeMap::from([("limits", BTreeMap::from([("rule", [rule])]))])).unwrap_or_default();
        match json {
            true => print_json(&json!({"error": why, "rule": rule}))?,
            false => Output::print(|page| {
                page.heading(
                    "This rule does the same. Add it to the configuration file on each node, and remove it later:",
                );
                rule.lines().for_each(|line| page.line(plain(line)));
            })?,
        }
        return Err(Failure::Failed(safe(&format!("the brake was not stored in etcd: {why}"))));
    }
    if json {
        return Ok(print_json(
            &json!({"name": brake.rule.name, "key": key, "brake": brake, "summary": summary, "warnings": warnings}),
        )?);
    }
    let until = brake.until.map(format::time).unwrap_or_default();
    Output::print(|page| {
        page.line(bold(format!("Stored. It ends at {until}, or with: levee release {}", brake.rule.name)))
    })?;
    show_effect(&mut levee, &brake, before)
}

/// The brake is stored by now, so a levee that stops answering is no failure.
fn show_effect(levee: &mut Client, brake: &Brake, before: Option<f64>) -> Result<(), Failure> {
    const STEP_SECONDS: u32 = 2;
    let say = |text: String| Output::print(|page| page.line(plain(text)));
    let Some(before) = before.filter(|before| Some(*before) > brake.rule.writes_per_second) else { return Ok(()) };
    say(format!("Commits a second, as a mean over {RATE_SECONDS} s (Ctrl-C leaves the brake on):"))?;
    say(format!("  before  {}", rate(before)))?;
    for seconds in (STEP_SECONDS..=RATE_SECONDS + STEP_SECONDS).step_by(STEP_SECONDS as usize) {
        std::thread::sleep(Duration::from_secs(STEP_SECONDS.into()));
        let Ok(limits) = levee.get::<LimitsReply>("limits") else { break };
        if let Some(why) = limits.brakes_unavailable {
            return Ok(say(format!("This levee applies no brakes: {why}."))?);
        }
        let now = commit_rate(levee, &brake.rule).filter(|_| brake.until > Some(Timestamp::now()));
        let Some(now) = now else { break };
        say(format!("  {seconds:>4} s  {}", rate(now)))?;
        if now <= brake.rule.writes_per_second.unwrap_or_default() {
            break;
        }
    }
    Ok(())
}

/// Of the rule's resource, or else of its key.
fn commit_rate(levee: &mut Client, rule: &Rule) -> Option<f64> {
    let rates = match rule.key.as_ref().filter(|_| rule.resource.is_none()) {
        Some(key) => {
            levee.get::<Explanation>(&client::path("key", [("key", &*shown(key.as_bytes()))])).ok()?.activity?.rates
        }
        None => {
            let all = levee.get::<ResourceList>("resources?limit=1000").ok()?.resources;
            all.iter().find(|resource| Some(&resource.name) == rule.resource.as_ref())?.rates
        }
    };
    Some(rates.writes_per_second)
}

pub(crate) fn release(ReleaseArgs { object, access, .. }: ReleaseArgs) -> Result<(), Failure> {
    let mut levee = access.flags.client();
    let target = object.spelled(&mut levee)?;
    let plan = match levee.get::<BrakePlan>(&client::path("brake", target.as_deref().map(|it| ("target", it)))) {
        Err(client::Error::Unreachable { .. }) if !access.etcd.is_empty() => None,
        plan => Some(plan?),
    };
    let keys = plan.as_ref().map(|plan| KeyMap::new(&plan.key_prefixes));
    let planned = plan.as_ref().and_then(|plan| plan.brake.as_ref()).map(|brake| &brake.rule.name);
    let names = [target.as_ref(), plan.as_ref().and_then(|plan| plan.target.as_ref()), planned];
    let aim = |brake: &Option<Brake>| namespace_of(&brake.as_ref()?.rule, keys.as_ref().unwrap_or(&KeyMap::default()));
    let is_meant = |brake: &Option<Brake>| match brake {
        Some(brake) if keys.as_ref().is_some_and(|keys| !brakes::is_ours(&brake.rule, keys)) => false,
        _ if target.is_none() => object.namespace.as_ref().is_none_or(|wanted| aim(brake).as_ref() == Some(wanted)),
        Some(it) => [&it.target, &it.rule.name].into_iter().chain(&it.finding).any(|name| names.contains(&Some(name))),
        None => false,
    };
    let released = access.with_etcd(plan.as_ref(), &levee, async |etcd, stored| {
        let mut released = Vec::new();
        for (stored, brake) in stored.iter().map(|it| (it, as_brake(it))).filter(|(_, brake)| is_meant(brake)) {
            etcd.delete(&stored.key).await?;
            if brake.is_some() {
                etcd.revoke(stored.lease).await;
            }
            released.push(brake.map_or_else(|| shown(&stored.key), |brake| brake.rule.name));
        }
        Ok(released)
    });
    let way_out = "To make a sidecar ignore all brakes, set enabled = false under [brakes] in its file";
    let released = released.map_err(|why| Failure::Failed(safe(&format!("cannot release: {why}. {way_out}"))))?;
    match (target, access.flags.json) {
        (Some(target), _) if released.is_empty() => {
            Err(Failure::Failed(safe(&format!("no brake is set on {target}; `levee limits` lists them"))))
        }
        (_, true) => Ok(print_json(&json!({ "released": released }))?),
        _ if released.is_empty() => {
            let place = object.namespace.map(|name| format!(" on namespace {name} alone")).unwrap_or_default();
            Ok(Output::print(|page| page.line(plain(format!("No brake is set{place}."))))?)
        }
        _ => Ok(Output::print(|page| released.iter().for_each(|name| page.line(plain(format!("Released {name}.")))))?),
    }
}

/// `None` for a key that `levee brake` did not write, whose lease may hold other keys.
fn as_brake(stored: &BrakeKey) -> Option<Brake> {
    serde_json::from_slice(&stored.value).ok().filter(|_| stored.lease != 0)
}

impl BrakeAccess {
    /// Connects as the flags say, or else as the levee does, and gives `act` the stored brakes.
    fn with_etcd<T>(
        &self,
        plan: Option<&BrakePlan>,
        levee: &Client,
        act: impl AsyncFnOnce(&mut BrakeWriter, Vec<BrakeKey>) -> Result<T, String>,
    ) -> Result<T, String> {
        // Any user can open a port, and must not get this command to send them a file that only root can read.
        let trusted = plan.filter(|_| self.flags.trusts(levee));
        let members = plan.iter().flat_map(|plan| &plan.etcd).filter_map(|url| url.parse().ok());
        let config = self.files.apply(Config {
            etcd: if self.etcd.is_empty() { members.collect() } else { self.etcd.clone() },
            etcd_cafile: plan.and_then(|plan| plan.etcd_cafile.clone()),
            etcd_certfile: trusted.and_then(|plan| plan.etcd_certfile.clone()),
            etcd_keyfile: trusted.and_then(|plan| plan.etcd_keyfile.clone()),
            etcd_credentials_file: trusted.and_then(|plan| plan.etcd_credentials_file.clone()),
            ..Config::default()
        });
        let etcd = Etcd::for_command(&config)?;
        let folder = format!("{}brakes/", plan.map_or(&config.brakes.prefix, |plan| &plan.prefix));
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|it| it.to_string())?;
        runtime.block_on(async {
            let (mut writer, stored) = BrakeWriter::open(&etcd, &folder).await?;
            act(&mut writer, stored).await
        })
    }
}
