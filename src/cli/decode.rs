//! `levee decode`.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::error::Failure;
use super::render::{format, print_json};
use crate::kube::bitmap::{self, Bitmap, Item, Range};
use crate::kube::fields::{self, ObjectId};
use crate::kube::input::{self, Stored};
use crate::kube::key::REDACTED;

/// A value of 10 MiB fits, also as `--hex` or `hexdump -C`.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// A full /10. Each one is listed, and so is held in memory.
const MAX_ALLOCATED: usize = 1 << 22;
const LABEL_WIDTH: usize = 12;
const LINE_WIDTH: usize = 100;

/// Explain a stored value: what it is, and for a bitmap, what is allocated
///
/// Takes raw bytes, any output of `etcdctl get`, base64, hexadecimal, `hexdump -C`, JSON or YAML.
/// Needs no cluster, and prints no field's contents but a bitmap's.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  etcdctl get /registry/ranges/servicenodeports | levee decode
  levee decode --json pasted.txt | jq -r '.allocated[]'")]
pub(crate) struct Args {
    /// The value; standard input if absent or `-`
    file: Option<PathBuf>,
    /// Print JSON, with every address listed
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Decoded {
    #[serde(flatten)]
    id: ObjectId,
    key: Option<String>,
    encoding: &'static str,
    value_bytes: u64,
    created: Option<jiff::Timestamp>,
    owner: Option<String>,
    managers: Vec<String>,
    /// Largest first.
    fields: Vec<FieldSize>,
    #[serde(flatten)]
    bitmap: Option<Allocations>,
}

#[derive(Serialize)]
struct FieldSize {
    path: String,
    bytes: u64,
}

#[derive(Serialize)]
struct Allocations {
    range: Range,
    used: u64,
    capacity: u64,
    allocated: Vec<Item>,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    if args.file.is_none() && io::stdin().is_terminal() {
        return Err(Failure::Usage("give a file, or pipe a value in; to paste one, run `levee decode -`".into()));
    }
    let path = args.file.unwrap_or_else(|| "-".into());
    let Loaded { stored, id, bitmap } = load(&path)?;
    let meta = fields::meta(&stored.value).map_err(|error| failure(&path, error))?;
    let outline = fields::outline(&stored.value).map_err(|error| failure(&path, error))?;
    let decoded = Decoded {
        id,
        key: stored.key,
        encoding: if stored.value.starts_with(b"k8s") { "protobuf" } else { "json" },
        value_bytes: stored.value.len() as u64,
        created: meta.created,
        owner: meta.owner,
        managers: meta.managers.into_iter().map(|manager| manager.name).collect(),
        fields: outline.into_iter().map(|(path, bytes)| FieldSize { path, bytes: bytes as u64 }).collect(),
        bitmap: bitmap.map(|bitmap| {
            let range = bitmap.range;
            let allocated: Vec<_> = bitmap.with_offsets(|offsets| offsets.map(|offset| range.item(offset)).collect());
            Allocations { range, used: allocated.len() as u64, capacity: range.bitmap_capacity(), allocated }
        }),
    };
    Ok(if args.json { print_json(&decoded) } else { print(&decoded) }?)
}

fn print(decoded: &Decoded) -> io::Result<()> {
    let out = &mut BufWriter::new(io::stdout().lock());
    row(out, "Kind", [title(&decoded.id)])?;
    row(out, "Key", &decoded.key)?;
    let encoding = if decoded.encoding == "json" { "JSON" } else { decoded.encoding };
    row(out, "Size", [format!("{} of {encoding}", format::bytes(decoded.value_bytes))])?;
    row(out, "Created", decoded.created)?;
    row(out, "Owner", &decoded.owner)?;
    row(out, "Managers", &decoded.managers)?;
    if let Some(Allocations { range, used, capacity, allocated }) = &decoded.bitmap {
        row(out, "Range", [range])?;
        row(out, "Used", [usage(*range, *used)])?;
        row(out, "Free", [format::count(capacity.saturating_sub(*used))])?;
        row(out, "Allocated", range.runs(allocated.iter().copied()))?;
        row(out, "Past the end", allocated.iter().filter(|item| range.offset(**item).is_none()))?;
    } else {
        for (index, FieldSize { path, bytes }) in decoded.fields.iter().enumerate() {
            row(out, if index == 0 { "Fields" } else { "" }, [format!("{:>9}  {path}", format::bytes(*bytes))])?;
        }
    }
    out.flush()
}

pub(super) fn usage(range: Range, used: u64) -> String {
    let capacity = range.bitmap_capacity();
    // Rounded down, so that only a full range is 100%.
    let share = match (used * 1000).checked_div(capacity) {
        Some(0) if used > 0 => " (under 0.1%)".to_owned(),
        Some(permille) => format!(" ({}.{}%)", permille / 10, permille % 10),
        None => String::new(),
    };
    format!("{} of {} {}{share}", format::count(used), format::count(capacity), range.unit())
}

/// A label and its items, wrapped between items. Nothing if there are none.
pub(super) fn row(out: &mut impl Write, label: &str, items: impl IntoIterator<Item = impl Display>) -> io::Result<()> {
    let mut column = 0;
    for item in items.into_iter().map(|item| item.to_string()) {
        let lead = match column {
            0 => format!("{label:LABEL_WIDTH$} "),
            _ if column + item.len() + 3 > LINE_WIDTH => format!(",\n{:LABEL_WIDTH$} ", ""),
            _ => ", ".to_owned(),
        };
        column = if lead == ", " { column + 2 } else { LABEL_WIDTH + 1 } + item.len();
        write!(out, "{lead}{item}")?;
    }
    if column > 0 { writeln!(out) } else { Ok(()) }
}

pub(super) struct Loaded {
    pub(super) stored: Stored,
    pub(super) id: ObjectId,
    pub(super) bitmap: Option<Bitmap>,
}

pub(super) fn load(path: &Path) -> Result<Loaded, Failure> {
    let mut stored =
        input::read(&read_file(path).map_err(|error| failure(path, error))?).map_err(|error| failure(path, error))?;
    let mut id = ObjectId::of(&stored.value).map_err(|error| failure(path, error))?;
    if id.kind.is_none() && str::from_utf8(&stored.value).is_ok_and(input::is_bitmap) {
        id.kind = Some(bitmap::KIND.to_owned());
    }
    // The key ends in the name, also under a path that is not known to hold credentials.
    if id.name.as_deref() == Some(REDACTED) {
        stored.key = stored.key.map(|key| if key.ends_with(REDACTED) { key } else { REDACTED.to_owned() });
    }
    let bitmap = (id.kind.as_deref() == Some(bitmap::KIND)).then(|| Bitmap::read(&stored.value));
    let bitmap = bitmap.transpose().map_err(|error| failure(path, error))?;
    if bitmap.as_ref().is_some_and(|bitmap| bitmap.with_offsets(|offsets| offsets.nth(MAX_ALLOCATED).is_some())) {
        return Err(failure(path, "the bitmap is past the limit of 4,194,304 allocations"));
    }
    Ok(Loaded { stored, id, bitmap })
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let too_large = open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES;
    if too_large { Err(io::Error::other("the input is over the limit of 64 MiB")) } else { Ok(bytes) }
}

pub(super) fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if is_stdin(path) { Box::new(io::stdin().lock()) } else { Box::new(File::open(path)?) })
}

pub(super) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub(super) fn failure(path: &Path, cause: impl Display) -> Failure {
    let name = if is_stdin(path) { Path::new("standard input") } else { path };
    Failure::Failed(format!("{}: {cause}", name.display()))
}

/// `Secret (v1) shop/db`.
pub(super) fn title(id: &ObjectId) -> String {
    let version = id.api_version.iter().map(|version| format!(" ({version})"));
    let namespace = id.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
    let name = id.name.iter().map(|name| format!(" {namespace}{name}"));
    id.kind.as_deref().unwrap_or("not a Kubernetes object").to_owned() + &version.chain(name).collect::<String>()
}
