//! `large_value`, which stands beside any finding about the same key's rate.

use serde::Serialize;

use crate::analysis::detect::blame::by;
use crate::analysis::detect::context::DetectContext;
use crate::analysis::detect::detection::Detection;
use crate::analysis::detect::detector::Detector;
use crate::analysis::detect::flow::Flow;
use crate::analysis::detect::limit::SizeLimit;
use crate::analysis::detect::remedy::{Remedy, SuggestedRule};
use crate::analysis::detect::words::{Pace, clause, listed, texts};
use crate::analysis::traffic::Key;
use crate::model::{Severity, Size};

/// A large value that nobody writes does no harm that levee can see.
const SECONDS: u32 = 120;

#[derive(Serialize)]
pub(super) struct LargeValue {
    #[serde(flatten)]
    bitmap: Option<LargeBitmap>,
    value_bytes: u64,
    limit_bytes: u64,
    /// The largest fields, with their bytes.
    largest_fields: serde_json::Map<String, serde_json::Value>,
    #[serde(skip)]
    limit: SizeLimit,
    writes: Pace,
    bytes: Pace,
    #[serde(skip)]
    often: bool,
    #[serde(skip)]
    encrypted: bool,
}

#[derive(Serialize)]
struct LargeBitmap {
    range: String,
    bytes_per_changed_bit: Option<u64>,
    #[serde(skip)]
    usage: (u64, u64, &'static str),
}

impl Detector for LargeValue {
    const BY_RATE: bool = false;

    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)> {
        let large = |key: &&Key| {
            key.value_bytes >= context.settings().large_value_bytes.0
                && key.written.is_some_and(|written| context.is_recent(key, written, SECONDS))
        };
        context.traffic.keys.values().filter(large).map(|key| measure(context, key)).collect()
    }

    fn summary(&self, Detection { object, writers, .. }: &Detection) -> String {
        let size = Size(self.value_bytes);
        let pace =
            clause(", and is written ", &self.often.then(|| format!("{} ({})", self.writes, self.bytes.as_bytes())));
        if let Some(LargeBitmap { range, bytes_per_changed_bit, usage: (used, capacity, unit) }) = &self.bitmap {
            let cost =
                clause(", at ", &bytes_per_changed_bit.map(|bytes| format!("{} for each changed bit", Size(bytes))));
            return format!(
                "{object} is the bitmap of {range} ({used} of {capacity} {unit} in use) and takes {size}{pace}{cost}"
            );
        }
        let encrypted = if self.encrypted { " (encrypted)" } else { "" };
        let (percent, limit, by) = (self.limit.used * 100 / self.limit.bytes, self.limit.name, by("written", writers));
        let parts =
            self.largest_fields.iter().map(|(path, bytes)| format!("{} in {path}", Size(bytes.as_u64().unwrap_or(0))));
        let bulk = clause(", with ", &(!self.largest_fields.is_empty()).then(|| listed(&texts(parts))));
        format!("{object} is {size}{encrypted}, {percent}% of {limit}{bulk}{pace}{by}")
    }

    fn advice(&self, _: &Detection) -> String {
        String::from(if self.bitmap.is_some() {
            "Every allocation rewrites the whole bitmap, whose size follows the range and not its use. \
             A smaller range shrinks it, and from Kubernetes 1.34 Service IPs need no bitmap. \
             Do not limit this key: that stalls all allocation."
        } else if self.largest_fields.keys().next().is_some_and(|path| path == "metadata.managedFields") {
            "The largest part is the apiserver's record of who owns which field. Have the writers send \
             `managedFields: [{}]`, which clears it, or make the object's fields fewer."
        } else {
            "Each write sends the whole value through Raft and to every watcher, and keeps it until the \
             next compaction. Split the object, or keep its bulk outside etcd."
        })
    }
}

fn measure(context: &DetectContext<'_>, key: &Key) -> (Detection, LargeValue) {
    let Flow { pace: writes, bytes, .. } = Flow::of_writes(context, &key.activity);
    let often = writes.amount() >= 0.2 && key.activity.writes.total > 3;
    let bitmap = context.ranges.sets().find_map(|set| {
        let allocator = set.allocators.get(&**key.exact.as_ref()?)?;
        let pool = allocator.current()?.1;
        let (range, usage) = (pool.range.to_string(), (pool.used, pool.capacity, pool.range.unit()));
        Some(LargeBitmap { range, bytes_per_changed_bit: allocator.bytes_per_changed_bit(), usage })
    });
    let mut detection = Detection { weight: bytes.amount(), ..Detection::of_key(key) };
    let (limit, mut largest_fields) = (SizeLimit::of(key), serde_json::Map::new());
    // It costs little until it is written often, or comes near its limit.
    detection.severity = (!often && limit.used * 3 < limit.bytes * 2).then_some(Severity::Info);
    if bitmap.is_none() {
        let large = key.changes.bulk.1.iter().filter(|(_, bytes)| *bytes as u64 * 10 >= key.value_bytes);
        largest_fields.extend(large.map(|(path, bytes)| (path.clone(), (*bytes).into())));
        let rule = SuggestedRule::for_key(key, writes).filter(|_| often);
        detection.fields = largest_fields.keys().cloned().collect();
        detection.writers = context.writers(&[key], SECONDS, &[]);
        detection.remedy = Remedy::slow(rule, context.pace(&key.activity.enforced));
    }
    let encrypted = key.changes.encoding == Some("encrypted");
    let (value_bytes, limit_bytes) = (key.value_bytes, limit.bytes);
    (detection, LargeValue { bitmap, value_bytes, limit_bytes, largest_fields, limit, writes, bytes, often, encrypted })
}
