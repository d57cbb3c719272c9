//! Why an input is refused. No message quotes the input, which may be a Secret.

/// etcd holds 1.5 MiB by default, and is not meant for more than 10. JSON and YAML count without white space.
pub(super) const MAX_VALUE_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error("the input is empty; etcdctl prints nothing for a key that does not exist")]
    Empty,
    #[error("etcdctl's output holds no key: the one asked for does not exist, or --count-only was given")]
    NoKey,
    #[error("there is a key but no value; leave out --keys-only")]
    NoValue,
    #[error("the input holds more than one value; give one at a time")]
    Several,
    #[error("the value is over the limit of 16 MiB")]
    TooLarge,
    #[error("the JSON is nested past the limit of 10,000 levels")]
    TooDeep,
    #[error("the YAML is past the limit of 1,000 levels, a million nodes or 16 MiB, aliases included; give it as JSON")]
    YamlTooLarge,
    #[error("the value is encrypted at rest ({0}), and only the apiserver can read it; ask that with kubectl")]
    Encrypted(&'static str),
    #[error("the value is CBOR, which levee does not decode")]
    Cbor,
    #[error("the text is not UTF-8, or is truncated within a character")]
    NotUtf8,
    #[error("the {0} is truncated")]
    Truncated(&'static str),
    #[error("the {0} is damaged, as by a terminal, a shell variable or an editor; save it with `etcdctl get -w json`")]
    Damaged(&'static str),
    #[error("the {0} is not valid, or is truncated, at line {1}, column {2}")]
    Syntax(&'static str, usize, usize),
    #[error("the YAML stops without a line end, so its last field may be truncated; if it is whole, add one")]
    OpenEnded,
    #[error("there is no `{0}`, so the input is truncated or not a whole Kubernetes object")]
    Lacks(&'static str),
    #[error("the range has bits set after its prefix, so it is truncated or mistyped")]
    OddRange,
    #[error("what this encodes is not Kubernetes protobuf, JSON or YAML; with a bitmap's `data`, give its range too")]
    UnknownBase64,
    #[error(
        "unknown format: the value is not Kubernetes protobuf, a JSON object or list, or a Kubernetes object in YAML"
    )]
    Unknown,
}
