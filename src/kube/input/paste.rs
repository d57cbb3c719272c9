//! Finds the value among the prompts, commands, code fences and quote marks that come with a paste.
//!
//! A prompt can look like anything, so this looks for the first line that starts a value instead.

use super::error::Error;

pub(super) struct Paste<'a> {
    /// The line on which etcdctl printed the key.
    pub(super) key: Option<&'a [u8]>,
    /// From the value's first byte to the end of the input.
    pub(super) body: &'a [u8],
    /// The indentation and `>` marks before the value.
    margin: &'a [u8],
    lines_before: usize,
}

impl<'a> Paste<'a> {
    /// The first line that `starts` accepts, or an empty body if there is none.
    pub(super) fn find(mut input: &'a [u8], starts: fn(&[u8]) -> bool) -> Result<Self, Error> {
        let (mut key, mut several, mut lines_before) = (None, false, 0);
        for whole in input.split_inclusive(|byte| b"\r\n".contains(byte)) {
            let indent = whole.iter().take_while(|byte| b" \t>\xc2\xa0".contains(byte)).count();
            let (margin, line) = (&whole[..indent], whole[indent..].trim_ascii_end());
            if is_key(line) {
                several |= key.replace(line).is_some_and(|earlier| earlier != line);
            } else if starts(line) {
                let paste = Self { key, body: &input[indent..], margin, lines_before };
                return if several { Err(Error::Several) } else { Ok(paste) };
            } else if has_prompt_mark(line) {
                // What looked like a key was the working directory, on the first line of a prompt.
                (key, several) = (None, false);
            }
            lines_before += usize::from(whole.ends_with(b"\n"));
            input = &input[whole.len()..];
        }
        Ok(Self { key, body: input, margin: input, lines_before })
    }

    /// The body up to any byte that is not UTF-8, without its margin, and with lines numbered as in the input.
    pub(super) fn text(&self) -> String {
        let body = self.body.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let margin = str::from_utf8(self.margin).unwrap_or_default();
        let mut text = "\n".repeat(self.lines_before);
        for line in body.replace("\r\n", "\n").replace('\r', "\n").split_inclusive('\n') {
            text += line.strip_prefix(margin).or(line.strip_prefix(margin.trim_end())).unwrap_or(line);
        }
        text
    }
}

/// A bitmap's base64 can start with slashes too.
fn is_key(line: &[u8]) -> bool {
    matches!(line, [b'/', first, ..] if *first != b'/') && !line.contains(&b' ') && !line.ends_with(b"=")
}

/// Whether a line starts protobuf, encrypted data, CBOR, JSON, YAML, `-w fields` or `hexdump -C`.
pub(super) fn starts_value(line: &[u8]) -> bool {
    let name = line.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte)).count();
    match line {
        [b'k', b'8', b's'] | [b'k', b'8', b's', ..b' ' | b':' | 0x80.., ..] | [0xd9, 0xd9, 0xf7, ..] => true,
        [b'{' | b'['] | [b'{' | b'[', b'"' | b'{' | b'}' | b'[' | b' ', ..] => true,
        [b'[', .., b']'] => !line.contains(&b'@'),
        [b'"', .., last] => *last != b'\\',
        [b'a'..=b'z', ..] => matches!(line[name..], [b':'] | [b':', b' ' | b'\t' | 0xc2, ..]),
        _ => line.starts_with(b"00000000 ") || line.starts_with(b"- "),
    }
}

fn has_prompt_mark(line: &[u8]) -> bool {
    line.iter().any(|byte| b"$#%>@`~".contains(byte) || !byte.is_ascii())
}

/// A shell's prompt, with or without a command, or a code fence.
fn is_prompt(line: &[u8]) -> bool {
    (has_prompt_mark(line) && !line.contains(&0) && !line.contains(&b'"') && !starts_value(line))
        || (line.starts_with(b"{") && line.get(1).is_some_and(u8::is_ascii_lowercase))
}

/// For a form that marks its own end: what follows it may be prompts and nothing else.
pub(super) fn expect_end(rest: &[u8], otherwise: Error) -> Result<(), Error> {
    let mut lines = rest.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    match lines.clone().all(|line| line.is_empty() || is_prompt(line)) {
        true => Ok(()),
        false if lines.any(|line| is_key(line) || line.starts_with(b"{") || line.starts_with(b"k8s")) => {
            Err(Error::Several)
        }
        false => Err(otherwise),
    }
}

/// For a form that has no end mark: takes the prompts off its end.
pub(super) fn without_last_prompt(mut text: &str) -> &str {
    while let Some(end) = text.trim_end().rfind('\n')
        && !text[end + 1..].starts_with([' ', '\t'])
        && is_prompt(text[end..].trim().as_bytes())
    {
        text = &text[..=end];
    }
    text
}
