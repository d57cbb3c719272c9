//! `levee decode`.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize, Serializer};

use super::Failure;
use super::render::{format, print_json};
use crate::kube::bitmap::{self, Bitmap, Item, Range};
use crate::kube::fields;
use crate::kube::input::{Stored, file};
use crate::kube::key::printable_cut;
use crate::kube::value::{self, Envelope};
use crate::wire::protobuf;

const LABEL_WIDTH: usize = 12;
const LINE_WIDTH: usize = 100;

/// Explain a stored value: what it is, and for a bitmap, what is allocated
///
/// Takes raw bytes, the output of `etcdctl get` (plain, --print-value-only, --hex or -w json), base64, JSON or YAML.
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
    identity: Identity,
    key: Option<String>,
    encoding: &'static str,
    value_bytes: u64,
    created: Option<jiff::Timestamp>,
    owner: Option<String>,
    managers: Vec<String>,
    /// Largest first.
    fields: Vec<Field>,
    #[serde(flatten)]
    bitmap: Option<Allocations>,
}

#[derive(Serialize)]
struct Field {
    path: String,
    bytes: u64,
}

#[derive(Serialize)]
struct Allocations {
    #[serde(serialize_with = "as_text")]
    range: Range,
    used: u64,
    capacity: u64,
    #[serde(serialize_with = "as_texts")]
    allocated: Vec<Item>,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    if args.file.is_none() && io::stdin().is_terminal() {
        return Err(Failure::Usage("give a file, or pipe a value in; to paste one, run `levee decode -`".into()));
    }
    let path = args.file.unwrap_or_else(|| "-".into());
    let Loaded { stored, identity, bitmap } = load(&path)?;
    let meta = fields::meta(&stored.value).map_err(|error| failure(&path, error))?;
    let outline = fields::outline(&stored.value).map_err(|error| failure(&path, error))?;
    let decoded = Decoded {
        identity,
        key: stored.key,
        encoding: if stored.value.starts_with(b"{") { "json" } else { "protobuf" },
        value_bytes: stored.value.len() as u64,
        created: meta.created,
        owner: meta.owner,
        managers: meta.managers.into_iter().map(|manager| manager.name).collect(),
        fields: outline.into_iter().map(|(path, bytes)| Field { path, bytes: bytes as u64 }).collect(),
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
    row(out, "Kind", [decoded.identity.to_string()])?;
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
        for (index, Field { path, bytes }) in decoded.fields.iter().enumerate() {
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

pub(super) fn as_text<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

pub(super) fn as_texts<S: Serializer>(items: &[Item], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(items.iter().map(Item::to_string))
}

pub(super) struct Loaded {
    pub(super) stored: Stored,
    pub(super) identity: Identity,
    pub(super) bitmap: Option<Bitmap>,
}

pub(super) fn load(path: &Path) -> Result<Loaded, Failure> {
    let stored = file::read(path).map_err(|error| failure(path, error))?;
    let identity =
        Identity::of(&stored.value).ok_or_else(|| failure(path, "the value's kind or metadata is damaged"))?;
    let bitmap = (identity.kind == bitmap::KIND).then(|| Bitmap::read(&stored.value));
    Ok(Loaded { bitmap: bitmap.transpose().map_err(|error| failure(path, error))?, stored, identity })
}

pub(super) fn failure(path: &Path, cause: impl Display) -> Failure {
    Failure::Failed(format!("{}: {cause}", file::name(path)))
}

/// All of it is safe to show.
#[derive(PartialEq, Serialize)]
pub(super) struct Identity {
    pub(super) kind: String,
    api_version: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
}

impl Identity {
    fn of(value: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Json {
            kind: Option<String>,
            api_version: Option<String>,
            metadata: Option<Metadata>,
        }
        #[derive(Default, Deserialize)]
        struct Metadata {
            namespace: Option<String>,
            name: Option<String>,
        }

        let shown = |text: &[u8]| (!text.is_empty()).then(|| printable_cut(text, 253).into_owned());
        match value::open(value).ok()? {
            Envelope::Protobuf { api_version, kind, object } => {
                let metadata = protobuf::bytes_field(object, 1).ok()?.unwrap_or_default();
                let field = |number| protobuf::bytes_field(metadata, number).ok().map(|text| text.and_then(shown));
                let (kind, api_version) = (shown(kind.as_bytes())?, shown(api_version.as_bytes()));
                Some(Self { kind, api_version, namespace: field(3)?, name: field(1)? })
            }
            _ => {
                let Json { kind, api_version, metadata } = serde_json::from_slice(value).ok()?;
                let (Metadata { namespace, name }, shown) =
                    (metadata.unwrap_or_default(), |text: Option<String>| shown(text?.as_bytes()));
                // Only a bitmap is taken without a kind.
                let kind = shown(kind).unwrap_or_else(|| bitmap::KIND.to_owned());
                Some(Self { kind, api_version: shown(api_version), namespace: shown(namespace), name: shown(name) })
            }
        }
    }
}

impl Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.kind)?;
        self.api_version.iter().try_for_each(|version| write!(f, " ({version})"))?;
        match (&self.namespace, &self.name) {
            (Some(namespace), Some(name)) => write!(f, " {namespace}/{name}"),
            (None, Some(name)) => write!(f, " {name}"),
            (_, None) => Ok(()),
        }
    }
}
