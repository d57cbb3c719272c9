//! The few fields of Services, IPAddresses, ServiceCIDRs and Events that bear on ranges, from protobuf or JSON.

use std::sync::Arc;

use serde_json::Value as Json;

use super::services::Holdings;
use crate::kube::bitmap::{Item, Range};
use crate::kube::key::printable_cut;
use crate::kube::value::{self, Envelope};
use crate::model::{Operation, Write};
use crate::wire::protobuf::{self, Value};

/// A key as etcd holds it.
pub(crate) struct StoredObject<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) value: &'a [u8],
    /// Zero for a delete.
    pub(crate) created: i64,
    pub(crate) revision: i64,
}

impl<'a> StoredObject<'a> {
    /// A commit does not say when an object that it updates was created, so that is taken to be long ago.
    pub(super) fn of(commit: &'a Write) -> Self {
        let revision = commit.revision.unwrap_or_default();
        let created = match commit.operation {
            Operation::Delete => 0,
            Operation::Update => 1,
            Operation::Create | Operation::Put => revision,
        };
        Self { key: &commit.key, value: commit.value.as_deref().unwrap_or_default(), created, revision }
    }

    pub(super) fn service(&self) -> Arc<str> {
        let slashes = memchr::memrchr_iter(b'/', self.key);
        let start = slashes.take(2).last().map_or(0, |slash| slash + 1);
        printable_cut(self.key.get(start..).unwrap_or_default(), 128).into()
    }
}

/// A field by its protobuf number and its JSON name.
type FieldName = (u32, &'static str);

const METADATA: FieldName = (1, "metadata");
const SPEC: FieldName = (2, "spec");

/// A field's value in either encoding.
#[derive(Clone, Copy)]
enum AnyValue<'a> {
    Protobuf(Value<'a>),
    Json(&'a Json),
}

impl<'a> AnyValue<'a> {
    /// All that is at `path`, through any lists on the way. Absent if the value is damaged.
    fn at(self, path: &[FieldName]) -> Option<Vec<Self>> {
        path.iter().try_fold(vec![self], |nodes, &(number, name)| {
            let mut found = Vec::new();
            for node in nodes {
                match node {
                    Self::Protobuf(Value::Bytes(message)) => {
                        for field in protobuf::fields(message) {
                            let (at, value) = field.ok()?;
                            found.extend((at == number).then_some(Self::Protobuf(value)));
                        }
                    }
                    Self::Protobuf(_) => return None,
                    Self::Json(object) => match object.get(name) {
                        None | Some(Json::Null) => {}
                        Some(Json::Array(items)) => found.extend(items.iter().map(Self::Json)),
                        Some(value) => found.push(Self::Json(value)),
                    },
                }
            }
            Some(found)
        })
    }

    fn texts(self, path: &[FieldName]) -> Option<Vec<&'a str>> {
        let text = |node| match node {
            Self::Protobuf(Value::Bytes(bytes)) => str::from_utf8(bytes).ok(),
            Self::Protobuf(_) => None,
            Self::Json(value) => value.as_str(),
        };
        self.at(path)?.into_iter().map(text).collect()
    }

    fn numbers(self, path: &[FieldName]) -> Option<Vec<u64>> {
        let number = |node| match node {
            Self::Protobuf(Value::Varint(number)) => Some(number),
            Self::Protobuf(_) => None,
            Self::Json(value) => value.as_u64(),
        };
        self.at(path)?.into_iter().map(number).collect()
    }
}

fn read<T>(value: &[u8], expected: &str, extract: impl FnOnce(AnyValue<'_>) -> Option<T>) -> Option<T> {
    match value::open(value).ok()? {
        Envelope::Protobuf { kind, object, .. } if kind == expected => {
            extract(AnyValue::Protobuf(Value::Bytes(object)))
        }
        Envelope::Json(text) => {
            let json: Json = serde_json::from_slice(text).ok()?;
            json.get("kind").is_none_or(|kind| kind == expected).then(|| extract(AnyValue::Json(&json)))?
        }
        _ => None,
    }
}

/// Ascending.
pub(crate) fn service_holdings(value: &[u8]) -> Holdings {
    read(value, "Service", |service| {
        let ips = [service.texts(&[SPEC, (3, "clusterIP")])?, service.texts(&[SPEC, (18, "clusterIPs")])?].concat();
        let node_ports = service.numbers(&[SPEC, (1, "ports"), (5, "nodePort")])?;
        let ports = [node_ports, service.numbers(&[SPEC, (12, "healthCheckNodePort")])?].concat();
        let ports = ports.into_iter().filter_map(|port| u16::try_from(port).ok()).filter(|port| *port > 0);
        let ips = ips.into_iter().filter_map(|ip| ip.parse().ok());
        let mut items: Vec<_> = ips.map(Item::Ip).chain(ports.map(|port| Item::Port(port.into()))).collect();
        items.sort_unstable();
        items.dedup();
        Some(items.into())
    })
}

/// True unless the IPAddress says that its parent is something else.
pub(crate) fn is_for_a_service(value: &[u8]) -> bool {
    let resource =
        |address: AnyValue<'_>| Some(address.texts(&[SPEC, (1, "parentRef"), (2, "resource")])? == ["services"]);
    read(value, "IPAddress", resource).unwrap_or(true)
}

pub(crate) struct ServiceCidr {
    pub(crate) name: String,
    pub(crate) key: String,
    pub(crate) created: i64,
    /// Empty if it cannot be read.
    pub(crate) ranges: Vec<Range>,
    pub(crate) terminating: bool,
}

impl ServiceCidr {
    pub(crate) fn read(object: &StoredObject<'_>) -> Self {
        let fields = read(object.value, "ServiceCIDR", |cidr| {
            let ranges = cidrs(cidr.texts(&[SPEC, (1, "cidrs")])?)?;
            Some((ranges, !cidr.at(&[METADATA, (9, "deletionTimestamp")])?.is_empty()))
        });
        let (ranges, terminating) = fields.unwrap_or_default();
        let key = printable_cut(object.key, 512).into_owned();
        let name = key.rsplit('/').next().unwrap_or_default().to_owned();
        Self { name, key, created: object.created, ranges, terminating }
    }
}

/// An apiserver's report that its flags and the default ServiceCIDR differ.
#[derive(Debug, PartialEq)]
pub(crate) struct Inconsistency {
    pub(crate) stored: Vec<Range>,
    pub(crate) flag: Vec<Range>,
}

impl Inconsistency {
    pub(crate) fn read(value: &[u8]) -> Option<Self> {
        read(value, "Event", |event| {
            (event.texts(&[(3, "reason")])? == ["KubernetesDefaultServiceCIDRInconsistent"]).then_some(())?;
            // The default ServiceCIDR [A B] does not match the controller flag configurations [C D]
            let message = event.texts(&[(4, "message")])?.pop()?;
            let mut lists = message.split('[').skip(1).map(|rest| cidrs(rest.split(']').next()?.split_whitespace()));
            Some(Self { stored: lists.next()??, flag: lists.next()?? })
        })
    }
}

/// One for each IP family.
fn cidrs<'a>(texts: impl IntoIterator<Item = &'a str>) -> Option<Vec<Range>> {
    texts.into_iter().take(2).map(|text| text.parse().ok().filter(|range| matches!(range, Range::Cidr(_)))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::kube::bitmap::samples::envelope;
    use crate::testing::field;

    fn port(number: u32, port: u16) -> Vec<u8> {
        let mut out = Vec::new();
        prost::encoding::uint32::encode(number, &port.into(), &mut out);
        out
    }

    #[test]
    fn a_headless_service_holds_nothing_and_an_encrypted_one_is_unknown() {
        let headless = br#"{"kind":"Service","spec":{"clusterIP":"None","ports":[{"port":80}]}}"#;
        assert_eq!(service_holdings(headless), Some([].into()));
        assert_eq!(service_holdings(b"k8s:enc:aescbc:v1:key:x"), None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn both_encodings_give_a_services_holdings(v4: [u8; 4], v6: [u16; 8], node in 1..9999_u16, cut: usize) {
            let ips = [v4.into(), v6.into()].map(Item::Ip);
            let expected = Some([ips[0], ips[1], Item::Port(node.into()), Item::Port(10_000)].into());
            let [v4, v6] = ips.map(|ip| ip.to_string());
            let spec = [field(1, port(5, node)), field(1, port(5, 0)), field(3, &v4), port(12, 10_000), field(18, &v6)];
            let stored = envelope("Service", &[field(2, spec.concat())]);
            let json = serde_json::json!({"spec": {
                "ports": [{"nodePort": node}, {}], "clusterIPs": [v4, v6], "healthCheckNodePort": 10_000,
            }});
            prop_assert_eq!(&service_holdings(&stored), &expected);
            prop_assert_eq!(&service_holdings(json.to_string().as_bytes()), &expected);
            prop_assert_eq!(service_holdings(&stored[..cut % (stored.len() - 4)]), None);
        }
    }
}
