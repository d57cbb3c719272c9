//! Entry points for the fuzz targets. Each gives a parser any bytes, and panics if one of its promises is broken.

use std::collections::BTreeSet;
use std::path::Path;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};

use strum::VariantArray;

use crate::admin::api::query::Query;
use crate::analysis::kind_names;
use crate::analysis::ranges::{LoadedRanges, StoredObject, paths};
use crate::audit::apiserver::{Action, Callers, EtcdCall, ObjectHash};
use crate::audit::reader::Reader;
use crate::cli::kubeadm_patch::manifest::Manifest;
use crate::config::{Config, file};
use crate::kube::bitmap::{self, Bitmap, MAX_NAMED, Named};
use crate::kube::key::{KeyMap, Resource, from_printable, printable};
use crate::kube::{self, names};
use crate::model::Source;
use crate::usage::{self, GroupBy, UsageLedger};
use crate::wire::authority::AuthorityRewriter;
use crate::wire::call::Call;
use crate::wire::reply::{Answer, ReplyReader};
use crate::wire::{Method, grpc, protobuf};

/// For targets with two inputs.
fn halves(data: &[u8]) -> (&[u8], &[u8]) {
    const SEPARATOR: &[u8] = b"\n---\n";
    memchr::memmem::find(data, SEPARATOR).map_or((data, data), |at| (&data[..at], &data[at + SEPARATOR.len()..]))
}

/// For targets that read a stream: the first byte says in what pieces.
fn stream(data: &[u8]) -> (usize, &[u8]) {
    data.split_first().map_or((1, data), |(size, rest)| (usize::from(*size) + 1, rest))
}

#[track_caller]
fn assert_safe_to_show(text: &str) {
    assert!(!text.contains(char::is_control), "{text:?}");
}

pub fn frames(data: &[u8]) {
    let (size, data) = stream(data);
    let mended = |size| {
        let (mut rewriter, mut bytes, mut done) = (AuthorityRewriter::new(0), Vec::new(), 0);
        for chunk in data.chunks(size) {
            bytes.extend_from_slice(chunk);
            done += rewriter.rewrite(&mut bytes[done..]);
        }
        (bytes, done)
    };
    assert_eq!(mended(size), mended(usize::MAX));
}

pub fn request(data: &[u8]) {
    let (message, reply) = halves(data);
    for &method in Method::VARIANTS {
        let Ok(call) = Call::parse(method, Bytes::copy_from_slice(message)) else { continue };
        if let (Some(answer), _) = read_reply(method, reply, usize::MAX) {
            let places =
                call.writes.iter().map(|write| write.position).chain(call.reads.iter().map(|read| read.position));
            places.for_each(|place| _ = call.op_result(place, &answer));
        }
        if call.is_plain_swap {
            let probe = Call::parse(method, call.read_only().slice(grpc::PREFIX_BYTES..)).expect("a valid Txn");
            assert!(probe.writes.is_empty() && probe.reads.len() == 1);
        }
    }
    _ = grpc::gunzip(message, 1 << 16, &mut std::io::sink());
    if let Ok(value) = HeaderValue::from_bytes(message) {
        grpc::timeout(&HeaderMap::from_iter([(http::HeaderName::from_static("grpc-timeout"), value)]));
    }
}

pub fn reply(data: &[u8]) {
    let (size, data) = stream(data);
    for &method in Method::VARIANTS {
        assert_eq!(read_reply(method, data, size), read_reply(method, data, usize::MAX));
    }
}

fn read_reply(method: Method, data: &[u8], size: usize) -> (Option<Answer>, u64) {
    let mut reader = ReplyReader::new(Some(method));
    data.chunks(size).for_each(|chunk| assert_eq!(reader.feed(chunk, false), chunk.len()));
    reader.finish()
}

pub fn key(data: &[u8]) {
    let (key, prefix) = halves(data);
    for map in [KeyMap::default(), KeyMap::new(&[String::from_utf8_lossy(prefix).into()])] {
        let parts = map.parse(key);
        let resource = parts.resource.to_string();
        assert!(key.starts_with(parts.prefix.as_bytes()) && parts.resource.is(&resource) && resource.len() <= 507);
        assert_safe_to_show(&resource);
    }
    assert_safe_to_show(&printable(key));
    assert_eq!(from_printable(&printable(key)), key);
}

/// Protobuf fields, envelopes, metadata, and the objects that hold addresses.
pub fn value(data: &[u8]) {
    assert!(protobuf::fields(data).count() <= data.len());
    _ = kube::value::open(data);
    _ = kube::fields::meta(data);
    for key in paths().map(|path| format!("/registry/{path}10.0.0.1")).chain(["/registry/services/specs/a/b".into()]) {
        LoadedRanges::new("/registry").add(&StoredObject { key: key.as_bytes(), value: data, created: 1, revision: 1 });
    }
}

/// Holds the fast diff against one that decodes everything.
pub fn bitmap(data: &[u8]) {
    let [old, new] = <[_; 2]>::from(halves(data)).map(Bytes::copy_from_slice);
    let (fast, takes_one) = (bitmap::changes(&old, &new), bitmap::takes_one(&old, &new));
    let (Ok(old), Ok(new)) = (Bitmap::read(&old), Bitmap::read(&new)) else { return };
    let items =
        |map: &Bitmap| map.with_offsets(|all| all.map(|offset| map.range.item(offset)).collect::<BTreeSet<_>>());
    let (before, after) = (items(&old), items(&new));
    let only_in = |these: &BTreeSet<_>, others| Named {
        items: these.difference(others).take(MAX_NAMED).copied().collect(),
        total: these.difference(others).count() as u64,
    };
    let fast = fast.expect("a diff of two valid bitmaps");
    assert_eq!((&fast.allocated, &fast.released), (&only_in(&after, &before), &only_in(&before, &after)));
    assert!(!takes_one || (fast.allocated.total, fast.released.total) == (1, 0));
    _ = (old.range.bitmap_capacity(), old.range.runs(before).count());
}

pub fn fields(data: &[u8]) {
    let (old, new) = halves(data);
    let Ok(diff) = kube::fields::diff(old, new) else { return };
    assert!(diff.changes.len() <= 32 && (old != new || diff.changes.is_empty()));
    diff.changes.iter().map(|change| &change.path).chain(&diff.writer).for_each(|text| assert_safe_to_show(text));
}

/// What `levee decode` and `levee diff` take.
pub fn input(data: &[u8]) {
    if let Ok(stored) = crate::kube::input::read(data) {
        stored.key.iter().for_each(|key| assert_safe_to_show(key));
        _ = Bitmap::read(&stored.value);
    }
}

pub fn config(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    match file::parse(Path::new("levee.toml"), &text, &kind_names()) {
        Ok(config) => {
            _ = config.validate(Source::Proxy);
            let printed = toml::to_string(&config).expect("a printable configuration");
            toml::from_str::<Config>(&printed).unwrap_or_else(|error| panic!("{error} in\n{printed}"));
        }
        Err(error) => assert!(!error.to_string().contains('\n'), "{error}"),
    }
}

pub fn audit(data: &[u8]) {
    let Ok(mut reader) = Reader::new(data) else { return };
    while let Ok(Some(line)) = reader.next_line() {
        assert!(line.record.is_none_or(|(_, json)| json.starts_with('{') && json.ends_with('}')));
    }
}

pub fn apiserver_log(data: &[u8]) {
    let (callers, time) = (Callers::following(), jiff::Timestamp::UNIX_EPOCH);
    data.split(|byte| *byte == b'\n').for_each(|line| _ = callers.add_line(line, time));
    let [object, collection] = [Some("n"), None].map(|name| ObjectHash::new(Resource::named("nodes"), None, name));
    for action in [Action::Write, Action::Create, Action::Delete, Action::Miss, Action::List] {
        let author = callers.author(&EtcdCall { action, object, collection, time, manager: None });
        author.iter().for_each(|author| assert_safe_to_show(&author.caller.to_string()));
    }
}

/// Query strings, and the ways to name a key.
pub fn query(data: &[u8]) {
    let [typed, key] = <[_; 2]>::from(halves(data)).map(String::from_utf8_lossy);
    _ = Query::parse(&typed, &["by", "limit", "key"]);
    let resource = KeyMap::default().parse(key.as_bytes()).resource.to_string();
    _ = (names::names_key(&typed, &key, &resource), names::names_resource(&typed, &resource));
}

/// kube-apiserver's static Pod.
pub fn manifest(data: &[u8]) {
    _ = Manifest::parse(&String::from_utf8_lossy(data), None);
}

pub fn snapshot(data: &[u8]) {
    let read = |buffer: &mut [u8], offset: u64| {
        buffer.copy_from_slice(&data[offset as usize..][..buffer.len()]);
        Ok(())
    };
    for group in [GroupBy::Namespace, GroupBy::Key] {
        let ledger = UsageLedger::new(KeyMap::default(), group, usize::MAX);
        let Ok(usage) = usage::snapshot::read(&read, data.len() as u64, ledger) else { return };
        assert_eq!(usage.rows.iter().map(|row| row.live_bytes).sum::<u64>(), usage.live_bytes);
        assert_eq!(usage.rows.iter().map(|row| row.history_bytes).sum::<Option<u64>>(), usage.history_bytes);
        assert!(usage.live_bytes + usage.history_bytes.unwrap_or(0) <= data.len() as u64);
        [usage.rows, usage.largest, usage.owners].iter().flatten().for_each(|row| assert_safe_to_show(&row.name));
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    type Target = fn(&[u8]);

    /// Each file of `tests/fuzz/seeds`, which also holds what the fuzzer has found, with its target.
    fn seeds() -> Vec<(Target, Vec<u8>)> {
        macro_rules! named {
            ($($name:ident)*) => { [$((stringify!($name), $name as Target)),*] };
        }
        let targets = named!(frames request reply key value bitmap fields input config audit apiserver_log query manifest snapshot);
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzz/seeds");
        assert_eq!(fs::read_dir(&root).unwrap().count(), targets.len());
        let files = |(name, target)| {
            let paths: BTreeSet<_> = fs::read_dir(root.join(name)).unwrap().map(|file| file.unwrap().path()).collect();
            paths.into_iter().map(move |path| (target, fs::read(path).unwrap()))
        };
        targets.into_iter().flat_map(files).collect()
    }

    #[test]
    fn every_seed_passes() {
        seeds().iter().for_each(|(target, seed)| target(seed));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn so_does_every_seed_with_a_few_bytes_changed(edits in vec((any::<Index>(), 0..3_usize, any::<u8>()), 1..4)) {
            for (target, mut seed) in seeds() {
                for (place, removed, byte) in &edits {
                    let at = place.index(seed.len() + 1);
                    seed.splice(at..seed.len().min(at + removed), [*byte]);
                }
                target(&seed);
            }
        }
    }
}
