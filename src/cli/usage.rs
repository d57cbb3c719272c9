//! `levee usage`.

use std::io::{self, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::error::Failure;
use super::render::format::{bytes, count, counted, percent};
use super::render::{Document, Output, Table, alarm, bold, dim, plain, print_json, safe, warning};
use crate::config::Config;
use crate::config::address::Endpoint;
use crate::config::flags::EtcdAccessFlags;
use crate::etcd::Etcd;
use crate::etcd::scan::{self, ScanEvent};
use crate::model::{Alarm, Size, Usage, UsageRow};
use crate::usage::{GroupBy, UsageLedger, snapshot};

/// Say what fills etcd, from a running cluster or from a snapshot file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  levee usage --etcd http://127.0.0.1:2379 --group namespace
  levee usage --snapshot /var/lib/etcd/member/snap/db")]
#[command(group = clap::ArgGroup::new("source").required(true).args(["etcd", "snapshot"]))]
pub(crate) struct Args {
    /// Read every key from one of these members
    #[arg(long, value_name = "URL[,URL]", value_delimiter = ',')]
    etcd: Vec<Endpoint>,
    /// Read a snapshot, or a stopped member's db. This also shows history
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    /// What a row is
    #[arg(long, default_value = "resource")]
    group: GroupBy,
    /// Count only this namespace's objects. The figures of the database stay those of the whole
    #[arg(long, short, value_parser = super::kubectl::parse_namespace)]
    namespace: Option<String>,
    /// How many rows to give [default: 20; with --json all, or 1000 keys]
    #[arg(long, value_name = "COUNT")]
    limit: Option<NonZeroUsize>,
    /// The most to read from etcd in a second
    #[arg(long, value_name = "SIZE", default_value = "16MiB")]
    pace: Size,
    #[command(flatten)]
    access: EtcdAccessFlags,
    /// The apiserver's --etcd-prefix, unless it is /registry, /kubernetes.io or /openshift.io
    #[arg(long, visible_alias = "etcd-prefix", env = "LEVEE_PREFIXES", value_name = "PREFIX[,PREFIX]")]
    #[arg(value_delimiter = ',')]
    prefixes: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let Args { etcd, prefixes, group, .. } = args;
    let config = args.access.apply(Config { etcd, prefixes, ..Config::default() });
    let usual_limit = match group {
        _ if !args.json => 20,
        GroupBy::Key => 1000,
        _ => usize::MAX,
    };
    let mut ledger = UsageLedger::new(config.key_map(), group, args.limit.map_or(usual_limit, NonZeroUsize::get));
    ledger.namespace = args.namespace;
    let usage = match &args.snapshot {
        Some(path) => snapshot::read_file(path, ledger)
            .map_err(|error| Failure::Failed(safe(&format!("{}: {error}", path.display()))))?,
        None => scan(&config, ledger, args.pace)?,
    };
    Ok(if args.json { print_json(&usage) } else { Output::print(|page| describe(page, &usage, group)) }?)
}

fn scan(config: &Config, ledger: UsageLedger, pace: Size) -> Result<Usage, Failure> {
    if pace.0 < 1024 {
        return Err(Failure::Usage("--pace: expected at least 1KiB".into()));
    }
    let etcd = Etcd::for_command(config).map_err(Failure::Usage)?;
    etcd.check_credentials().map_err(Failure::Usage)?;
    let every = Duration::from_secs(if io::stderr().is_terminal() { 2 } else { 10 });
    let mut reported: Option<Instant> = None;
    let report = |event| {
        let line = match event {
            ScanEvent::Compacted { revision } => {
                format!("Revision {revision} has been compacted; going on at a newer one.")
            }
            ScanEvent::Read { of, revision, .. } if reported.is_none() => format!(
                "Reading {} at revision {revision}: at most {pace}/s, and at most a quarter of the time.",
                counted(of, "key")
            ),
            ScanEvent::Read { .. } if reported.is_some_and(|at| at.elapsed() < every) => return,
            ScanEvent::Read { keys, of, .. } => format!("Read {} of {}.", count(keys), counted(of.max(keys), "key")),
        };
        reported = Some(Instant::now());
        _ = writeln!(io::stderr(), "{line}");
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(scan::usage(&etcd, ledger, pace.0, report)).map_err(|why| Failure::Failed(safe(&why)))
}

fn describe(page: &mut Document, usage: &Usage, group: GroupBy) {
    let Usage { objects, live_bytes, revision, .. } = *usage;
    let (verb, size) = (if objects == 1 { "holds" } else { "hold" }, bytes(live_bytes));
    page.paragraph(0, bold(format!("{} {verb} {size} at revision {revision}.", counted(objects, "object"))));
    if let Some(last) = usage.continued_at.last() {
        page.paragraph(0, warning(format!("etcd was compacted meanwhile, so later keys are as of revision {last}.")));
    }
    page.gap();
    let title = match group {
        GroupBy::Resource => "RESOURCE",
        GroupBy::Namespace => "NAMESPACE",
        GroupBy::Key => "KEY",
    };
    rows(page, title, &usage.rows);
    if usage.more_rows > 0 {
        page.line(dim(format!("  and {} more: see --limit", count(usage.more_rows))));
    }
    if group != GroupBy::Key {
        page.gap();
        rows(page, "LARGEST OBJECTS", &usage.largest);
    }
    page.gap();
    rows(page, "OWNERS WITH THE MOST", &usage.owners);
    for (index, key) in usage.most_revisions.iter().flatten().take(5).enumerate() {
        if index == 0 {
            page.heading("Keys with the most revisions");
        }
        let figures = format!("  {}, {} of history", counted(key.revisions, "revision"), bytes(key.history_bytes));
        page.line(vec![plain("  "), bold(&key.key), plain(figures)]);
        let fields = key.fields.iter().take(3);
        page.items("  fields", fields.map(|it| format!("{} (in {} of the last {})", it.name, it.count, key.compared)));
        page.items("  writers", &key.writers);
        page.items("  note", &key.note);
    }
    way_out(page, usage);
}

fn rows(page: &mut Document, title: &str, rows: &[UsageRow]) {
    let Some(first) = rows.first() else { return };
    let titles = [">OBJECTS", ">LIVE"].into_iter().chain(first.history_bytes.map(|_| ">HISTORY")).chain([title]);
    let mut table = Table::new(&titles.collect::<Vec<_>>());
    for row in rows {
        let figures = [count(row.objects), bytes(row.live_bytes)].into_iter().chain(row.history_bytes.map(bytes));
        table.row(figures.chain([row.name.clone()]).map(plain));
    }
    page.lines.extend(table.lines(2));
}

fn way_out(page: &mut Document, usage: &Usage) {
    let Some((database, pages)) = usage.database.as_ref().zip(usage.pages) else {
        page.gap();
        let why = "etcd does not give its size, so history and free pages are unknown. Give \
                   --etcd-credentials-file a user with the root role, or use --snapshot.";
        return page.paragraph(0, warning(why));
    };
    let quota = database.quota_bytes.map(|quota| format!(", {} of its quota", percent(database.bytes, quota)));
    page.heading(&format!("The database takes {}{}", bytes(database.bytes), quota.unwrap_or_default()));
    let mut table = Table::new(&["PART", ">SIZE", ">SHARE", "FREED BY"]);
    for (part, size, freed_by) in [
        ("live data", pages.live, "deleting objects, then compacting and defragmenting"),
        ("history", pages.history, "compacting, then defragmenting"),
        ("free pages", pages.free, "defragmenting"),
    ] {
        table.row([part, &bytes(size), &percent(size, database.bytes), freed_by].map(plain));
    }
    page.lines.extend(table.lines(2));
    if usage.history_bytes.is_none() {
        page.paragraph(2, dim("History is estimated as what live data does not explain. --snapshot gives it by key."));
    }
    match usage.compacted_revision {
        Some(0) => page.paragraph(2, plain("etcd has never been compacted.")),
        Some(revision) => page.paragraph(2, plain(format!("etcd has been compacted up to revision {revision}."))),
        None => {}
    }
    for raised in &usage.alarms {
        page.gap();
        page.paragraph(0, alarm(match raised {
            Alarm::NoSpace => "The NOSPACE alarm stands, so etcd takes no writes. Free the space, and then run `etcdctl alarm disarm`.",
            Alarm::Corrupt => "The CORRUPT alarm stands: a member's data differs from the others'.",
        }));
    }
}
