//! `levee diff`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use serde::Serialize;

use super::decode::{Loaded, failure, is_stdin, load, row, title, usage};
use super::error::Failure;
use super::render::print_json;
use crate::kube::bitmap::{Bitmap, Item, Range};
use crate::kube::fields::{self, ChangeKind};

/// Show what changed between two stored values: addresses and ports for bitmaps, field paths for anything else
///
/// Takes the same forms as `levee decode`, not necessarily the same one twice. Prints no field's contents. The exit
/// status is 0 whether or not the values differ.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  levee diff before.json after.json
  levee diff <(etcdctl get KEY --rev 4100) <(etcdctl get KEY)")]
pub(crate) struct Args {
    /// The earlier value; `-` is standard input
    old: PathBuf,
    /// The later value
    new: PathBuf,
    /// Print JSON, with every address listed
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct BitmapDiff<'a> {
    kind: Option<&'a str>,
    old_range: Range,
    range: Range,
    used: u64,
    capacity: u64,
    allocated: Vec<Item>,
    released: Vec<Item>,
}

#[derive(Serialize)]
struct ObjectDiff<'a> {
    kind: Option<&'a str>,
    fields: Vec<&'a str>,
    changes: Vec<PathChange<'a>>,
    omitted: usize,
    writer: Option<&'a str>,
}

#[derive(Serialize)]
struct PathChange<'a> {
    path: &'a str,
    change: ChangeKind,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    if is_stdin(&args.old) && is_stdin(&args.new) {
        return Err(Failure::Usage("only one of the two values can come from standard input".into()));
    }
    let (old, new) = (load(&args.old)?, load(&args.new)?);
    if old.id.kind != new.id.kind {
        let [old, new] = [&old, &new].map(|value| value.id.kind.as_deref().unwrap_or("plain JSON"));
        return Err(Failure::Failed(format!("the values are of different kinds, {old} and {new}")));
    }
    match (&old.bitmap, &new.bitmap) {
        (Some(before), Some(after)) => bitmaps(&args, before, after, &new),
        _ => objects(&args, &old, &new),
    }
}

fn bitmaps(args: &Args, before: &Bitmap, after: &Bitmap, new: &Loaded) -> Result<(), Failure> {
    let sort = |(allocated, released): &mut (Vec<Item>, Vec<Item>), item, taken| match taken {
        true => allocated.push(item),
        false => released.push(item),
    };
    let (_, (allocated, released)) =
        before.followed_by(&new.stored.value, sort).map_err(|error| failure(&args.new, error))?;
    let diff = BitmapDiff {
        kind: new.id.kind.as_deref(),
        old_range: before.range,
        range: after.range,
        used: after.with_offsets(|offsets| offsets.count() as u64),
        capacity: after.range.bitmap_capacity(),
        allocated,
        released,
    };
    if args.json {
        return Ok(print_json(&diff)?);
    }
    let out = &mut BufWriter::new(io::stdout().lock());
    row(out, "Old range", Some(diff.old_range).filter(|old| *old != diff.range))?;
    row(out, "Range", [diff.range])?;
    row(out, "Used", [usage(diff.range, diff.used)])?;
    row(out, "Allocated", diff.range.runs(diff.allocated.iter().copied()))?;
    row(out, "Released", diff.old_range.runs(diff.released.iter().copied()))?;
    if diff.allocated.is_empty() && diff.released.is_empty() {
        writeln!(out, "Nothing was allocated or released.")?;
    }
    Ok(out.flush()?)
}

fn objects(args: &Args, old: &Loaded, new: &Loaded) -> Result<(), Failure> {
    let diff = fields::diff(&old.stored.value, &new.stored.value);
    let diff = diff.map_err(|error| Failure::Failed(format!("cannot compare the values: {error}")))?;
    if args.json {
        return Ok(print_json(&ObjectDiff {
            kind: new.id.kind.as_deref(),
            fields: diff.changes.iter().map(|change| &*change.path).collect(),
            changes: diff.changes.iter().map(|change| PathChange { path: &change.path, change: change.kind }).collect(),
            omitted: diff.omitted,
            writer: diff.writer.as_deref(),
        })?);
    }
    let out = &mut BufWriter::new(io::stdout().lock());
    row(out, "Old", (old.id != new.id).then(|| title(&old.id)))?;
    row(out, "Kind", [title(&new.id)])?;
    for change in &diff.changes {
        let label = match change.kind {
            ChangeKind::Added => "Added",
            ChangeKind::Removed => "Removed",
            ChangeKind::Changed => "Changed",
            ChangeKind::Reordered => "Reordered",
        };
        row(out, label, [&change.path])?;
    }
    row(out, "", (diff.omitted > 0).then(|| format!("and {} more", diff.omitted)))?;
    row(out, "Writer", diff.writer.iter().map(|writer| format!("{writer}, going by managedFields")))?;
    if diff.changes.is_empty() {
        writeln!(out, "No field differs.")?;
    }
    Ok(out.flush()?)
}
