//! Undoes what editors, mail and ticket systems do to text.

use super::Error;

/// UTF-8, or UTF-16 with a byte-order mark, which is what PowerShell's `>` writes.
pub(super) fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().map(|pair| unit(*pair)).collect::<Vec<_>>()).ok()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).ok(),
    }
}

/// Takes off a paste's fences, quote marks, indentation and shell prompt, and makes its line ends `\n`.
pub(super) fn undress(text: &str) -> String {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines: Vec<&str> = text.split_inclusive('\n').collect();
    let is_blank = |line: &&str| line.trim().is_empty();
    if lines.iter().filter(|line| !is_blank(line)).all(|line| line.starts_with('>')) {
        lines.iter_mut().for_each(|line| *line = line.strip_prefix('>').unwrap_or(line));
    }
    let is_fence =
        |line: &&str| ["```", "~~~", "{code", "{noformat"].iter().any(|at| line.trim_start().starts_with(at));
    let is_prompt = |line: &&str| ["$", "#", "// "].iter().any(|mark| line.trim_start().starts_with(mark));
    let before = lines.iter().take_while(|line| is_blank(line) || is_fence(line) || is_prompt(line)).count();
    lines.drain(..before);
    while lines.pop_if(|line| is_blank(line) || is_fence(line)).is_some() {}

    let indent = |line: &&str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let shared = lines.iter().filter(|line| !is_blank(line)).map(indent).min().unwrap_or(0);
    lines.iter().map(|line| line.get(shared.min(indent(line))..).unwrap_or(line)).collect()
}

pub(super) fn is_base64(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'='))
}

/// `\x6b\x38` as etcdctl prints it, or `6b38` as `xxd -p` does. Absent if `text` is neither.
pub(super) fn hex(text: &str) -> Option<Result<Vec<u8>, Error>> {
    let joined: String = text.split_whitespace().collect();
    let digits = joined.replace("\\x", "").to_ascii_lowercase();
    let announced = joined.starts_with("\\x") || ["6b3873", "7b", "2f"].iter().any(|start| digits.starts_with(start));
    let digits: Vec<u32> =
        digits.trim_end_matches('\\').chars().map(|digit| digit.to_digit(16)).collect::<Option<_>>()?;
    announced.then(|| match digits.as_chunks() {
        (pairs, []) => Ok(pairs.iter().map(|[high, low]| (high * 16 + low) as u8).collect()),
        _ => Err(Error::Truncated("hexadecimal text")),
    })
}
