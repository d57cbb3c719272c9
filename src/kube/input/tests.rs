use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;

use super::*;
use crate::kube::bitmap::{Bitmap, samples};

const KEY: &str = "/registry/ranges/serviceips";
const RANGE: &str = "10.96.0.0/12";
/// Its last byte is a line feed, and it holds a carriage return and a brace.
const OFFSETS: [u64; 12] = [1, 3, 8, 10, 11, 16, 17, 19, 20, 21, 22, 1190];

fn offsets(input: &[u8]) -> Result<Vec<u64>, String> {
    let stored = read(input).map_err(|error| error.to_string())?;
    let bitmap = Bitmap::read(&stored.value).map_err(|error| error.to_string())?;
    assert_eq!(bitmap.range.to_string(), RANGE);
    Ok(bitmap.with_offsets(|offsets| offsets.collect()))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect()
}

fn wrap(text: &str, width: usize, separator: &str) -> String {
    let wrap =
        |line: &str| line.as_bytes().chunks(width).map(String::from_utf8_lossy).collect::<Vec<_>>().join(separator);
    text.lines().map(|line| wrap(line) + "\n").collect()
}

fn binary_forms() -> Vec<Vec<u8>> {
    let value = samples::protobuf(RANGE, OFFSETS);
    vec![value.to_vec(), [&value[..], b"\n"].concat(), [KEY.as_bytes(), b"\n", &value, b"\n"].concat()]
}

fn text_forms() -> Vec<String> {
    let json = String::from_utf8(samples::json(RANGE, OFFSETS).to_vec()).unwrap();
    let data = STANDARD.encode(samples::data(OFFSETS));
    let mut forms = vec![
        format!("{KEY}\n{json}\n"),
        format!("{:#}\n", json.parse::<serde_json::Value>().unwrap()),
        format!("apiVersion: v1\ndata: {data}\nkind: RangeAllocation\nmetadata: {{}}\nrange: {RANGE}\n"),
        format!("kind: RangeAllocation\nrange: {RANGE}\ndata: {data}\n"),
        json.clone(),
    ];
    for value in [samples::protobuf(RANGE, OFFSETS), json.into()] {
        let pair =
            serde_json::json!({"key": STANDARD.encode(KEY), "mod_revision": 7, "value": STANDARD.encode(&value)});
        forms.push(format!("{}\n", serde_json::json!({"header": {"revision": 7}, "kvs": [pair], "count": 1})));
        forms.push(format!("{}\n{}\n", hex(KEY.as_bytes()), hex(&value)));
        forms.push(format!("{}\n", hex(&value).replace("\\x", "")));
        forms.push(format!("{}\n", STANDARD.encode(&value)));
        forms.push(format!("{}\n", STANDARD.encode([KEY.as_bytes(), b"\n", &value, b"\n"].concat())));
    }
    forms
}

#[test]
fn every_form_gives_the_same_bitmap_however_it_was_pasted() {
    for form in binary_forms() {
        assert_eq!(offsets(&form), Ok(OFFSETS.into()));
    }
    for form in text_forms() {
        let indented = |indent: &str| form.lines().map(|line| format!("{indent}{line}\n")).collect::<String>();
        let utf16 = format!("\u{feff}{form}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let pastes = [
            form.clone(),
            format!("\u{feff}{}", form.replace('\n', "\r\n")),
            wrap(&form, 76, "\n"),
            wrap(&form, 41, "\r\n"),
            format!("\n```text\n$ etcdctl get {KEY}\n{form}```\n"),
            form.replace('\n', "\r").replace(' ', "\u{a0}"),
            format!("// from the ticket\n{form}"),
            format!("[root@node ~]# etcdctl get \\\n> {KEY}\n{form}[root@node ~]# "),
            format!("/home/me\n❯ etcdctl get \"{KEY}\"\n{form}\n~/src on main\n❯ \n"),
            format!("PS C:\\> etcdctl get {KEY}\n{form}/ # \n"),
            indented("    "),
            indented("> "),
        ];
        for paste in pastes.map(String::into_bytes).into_iter().chain([utf16]) {
            assert_eq!(offsets(&paste), Ok(OFFSETS.into()), "{}", String::from_utf8_lossy(&paste));
        }
    }
}

#[test]
fn no_cut_of_any_form_gives_a_wrong_answer() {
    for form in binary_forms().into_iter().chain(text_forms().into_iter().map(String::into_bytes)) {
        // A shell or an editor may add a line end, which only YAML cannot tell from its own.
        let ends: &[&[u8]] = if form.starts_with(b"kind") { &[b""] } else { &[b"", b"\n"] };
        for (length, end) in (0..form.len()).flat_map(|length| ends.iter().map(move |end| (length, end))) {
            let cut = [&form[..length], end].concat();
            if let Ok(found) = offsets(&cut) {
                assert_eq!(found, OFFSETS, "{}", String::from_utf8_lossy(&cut));
            }
        }
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    let value = samples::protobuf(RANGE, OFFSETS);
    let pair = [KEY.as_bytes(), b"\n", &value, b"\n"].concat();
    let replaced = |from: u8, to: &[u8]| value.split(|byte| *byte == from).collect::<Vec<_>>().join(to);
    for (input, cause) in [
        (b" \n".to_vec(), Error::Empty),
        (br#"{"header":{"revision":3}}"#.to_vec(), Error::NoKey),
        (format!("{KEY}\n\n").into(), Error::NoValue),
        (pair.repeat(2), Error::Several),
        (b"kind: A\n---\nkind: B\n".to_vec(), Error::Several),
        (value[..90].to_vec(), Error::Truncated("protobuf value")),
        (STANDARD.encode(&value)[..121].into(), Error::Truncated("base64")),
        (samples::json(RANGE, OFFSETS)[..150].to_vec(), Error::Truncated("JSON")),
        (replaced(0, b""), Error::Damaged("protobuf value")),
        (replaced(b'\n', b"\r\n"), Error::Damaged("protobuf value")),
        (b"/registry/secrets/a/b\nk8s:enc:aescbc:v1:key:\xff\n".to_vec(), Error::Encrypted("aescbc")),
        (STANDARD.encode("k8s:enc:kms:v2:x:y").into(), Error::Encrypted("kms")),
        (b"\xd9\xd9\xf7\xa1".to_vec(), Error::Cbor),
        (STANDARD.encode(samples::data(OFFSETS)).into(), Error::UnknownBase64),
        (b"nothing to see here".to_vec(), Error::Unknown),
        (format!("{KEY}\nwords\n").into(), Error::Unknown),
    ] {
        assert_eq!(read(&input), Err(cause), "{}", String::from_utf8_lossy(&input));
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_damaged_input_is_refused_or_gives_a_value_that_reads_again(
        form: prop::sample::Index,
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let forms: Vec<_> = binary_forms().into_iter().chain(text_forms().into_iter().map(String::into_bytes)).collect();
        let mut input = form.get(&forms).clone();
        for (at, byte) in edits {
            *at.get_mut(&mut input) = byte;
        }
        if let Ok(stored) = read(&input) {
            prop_assert_eq!(read(&stored.value).map(|again| again.value), Ok(stored.value));
        }
    }
}
