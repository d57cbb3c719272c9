//! Protobuf by hand, so that no test depends on levee's own definitions and any message can be made, valid or not.

use bytes::Bytes;

/// A message being written, or read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message(pub Vec<u8>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    Int(u64),
    Bytes(Message),
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn int(self, number: u64, value: u64) -> Self {
        self.varint(number << 3).varint(value)
    }

    pub fn bytes(self, number: u64, value: impl AsRef<[u8]>) -> Self {
        self.varint(number << 3 | 2).varint(value.as_ref().len() as u64).raw(value)
    }

    pub fn raw(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.extend_from_slice(bytes.as_ref());
        self
    }

    fn varint(mut self, mut value: u64) -> Self {
        while value > 0x7f {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.raw([value as u8])
    }

    /// With gRPC's five-byte prefix.
    pub fn framed(&self) -> Bytes {
        [&[0][..], &(self.0.len() as u32).to_be_bytes(), &self.0].concat().into()
    }

    /// Every field in order. etcd's replies have only these two wire types.
    pub fn fields(&self) -> Vec<(u64, Field)> {
        let (mut rest, mut fields) = (self.0.as_slice(), Vec::new());
        while !rest.is_empty() {
            let (tag, value) = (take_varint(&mut rest), take_varint(&mut rest));
            let field = match tag & 7 {
                0 => Field::Int(value),
                2 => Field::Bytes(Self(rest.split_off(..value as usize).expect("a whole field").into())),
                other => panic!("wire type {other}"),
            };
            fields.push((tag >> 3, field));
        }
        fields
    }

    /// 0 if absent.
    pub fn get_int(&self, number: u64) -> u64 {
        let value = |(n, field)| if let (true, Field::Int(value)) = (n == number, field) { Some(value) } else { None };
        self.fields().into_iter().rev().find_map(value).unwrap_or(0)
    }

    /// Empty if absent.
    pub fn get(&self, number: u64) -> Self {
        self.get_all(number).pop().unwrap_or_default()
    }

    pub fn get_all(&self, number: u64) -> Vec<Self> {
        let value =
            |(n, field)| if let (true, Field::Bytes(value)) = (n == number, field) { Some(value) } else { None };
        self.fields().into_iter().filter_map(value).collect()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }

    /// The revision in a reply's header.
    pub fn revision(&self) -> u64 {
        self.get(1).get_int(3)
    }
}

fn take_varint(rest: &mut &[u8]) -> u64 {
    let length = rest.iter().position(|byte| byte & 0x80 == 0).expect("a whole varint") + 1;
    let bytes = rest.split_off(..length).unwrap_or_default();
    bytes.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f))
}

pub fn put(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Message {
    Message::new().bytes(1, key).bytes(2, value)
}

/// A Range or a DeleteRange of one key.
pub fn key(key: impl AsRef<[u8]>) -> Message {
    Message::new().bytes(1, key)
}

/// A Range or a DeleteRange of all keys under an ASCII prefix.
pub fn prefix(prefix: &str) -> Message {
    let mut end = prefix.as_bytes().to_vec();
    *end.last_mut().expect("a prefix") += 1;
    key(prefix).bytes(2, end)
}

/// kube-apiserver's compare-and-swap Txn. Field 2 of the reply is 1 if it won.
pub fn swap(name: &str, value: impl AsRef<[u8]>, mod_revision: u64) -> Message {
    let compare = Message::new().int(2, 2).bytes(3, name).int(6, mod_revision);
    let (success, failure) = (Message::new().bytes(2, put(name, value)), Message::new().bytes(1, key(name)));
    Message::new().bytes(1, compare).bytes(2, success).bytes(3, failure)
}

/// A WatchRequest for all keys under `under`, from `revision` (0 is now).
pub fn watch(under: &str, revision: u64) -> Message {
    Message::new().bytes(1, prefix(under).int(3, revision))
}
