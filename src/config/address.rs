//! Places that settings name: where levee listens, where etcd is, and lists of paths.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

/// `host:port`. As in Go programs, `:port` means every interface.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct HostPort {
    /// An IPv6 address has no brackets here.
    pub(crate) host: String,
    pub(crate) port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) enum Address {
    Tcp(HostPort),
    Unix(PathBuf),
}

/// An etcd member's client URL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Endpoint {
    pub(crate) address: Address,
    pub(crate) tls: bool,
}

impl HostPort {
    pub(crate) fn loopback(port: u16) -> Self {
        Self { host: "127.0.0.1".into(), port }
    }

    /// Where this machine reaches a listener that may be on every interface.
    pub(crate) fn reachable(&self) -> Self {
        let host = match self.host.as_str() {
            "0.0.0.0" => "127.0.0.1",
            "::" => "::1",
            host => host,
        };
        Self { host: host.into(), port: self.port }
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.resolve().is_ok_and(|address| address.ip().to_canonical().is_loopback())
    }

    pub(crate) fn resolve(&self) -> std::io::Result<SocketAddr> {
        // `localhost` often lists ::1 first, where clients of 127.0.0.1 would find nothing.
        let first = (self.host.as_str(), self.port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
        first.ok_or_else(|| std::io::Error::other("the name has no address"))
    }
}

impl FromStr for HostPort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.rsplit_once(':').and_then(|(host, port)| {
            let host = match host.strip_prefix('[') {
                Some(bracketed) => bracketed.strip_suffix(']').filter(|ip| ip.parse::<std::net::Ipv6Addr>().is_ok())?,
                None if host.is_empty() => "0.0.0.0",
                None => host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b)).then_some(host)?,
            };
            Some(Self { host: host.into(), port: port.parse().ok()? })
        });
        parsed.ok_or_else(|| "expected host:port, such as 127.0.0.1:23790".into())
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_prefix("unix://") {
            Some(path) if !path.is_empty() => Ok(Self::Unix(path.into())),
            _ => text.parse().map(Self::Tcp).map_err(|expected| format!("{expected}, or unix:///path")),
        }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.trim().split_once("://").and_then(|(scheme, rest)| {
            let address = match scheme {
                "http" | "https" if !rest.starts_with(':') => Address::Tcp(rest.trim_end_matches('/').parse().ok()?),
                "unix" | "unixs" if !rest.is_empty() => Address::Unix(rest.into()),
                _ => return None,
            };
            Some(Self { address, tls: scheme.ends_with('s') })
        });
        parsed.ok_or_else(|| "expected a URL such as http://127.0.0.1:2379, https://host:port or unix:///path".into())
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let secure = if self.tls { "s" } else { "" };
        match &self.address {
            Address::Tcp(address) => write!(f, "http{secure}://{address}"),
            Address::Unix(path) => write!(f, "unix{secure}://{}", path.display()),
        }
    }
}

/// A list of URLs, or one string of them with commas as the flag takes.
pub(super) fn endpoints<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Endpoint>, D::Error> {
    let urls = one_or_many(deserializer).ok_or_else(|| Error::custom("expected a URL or a list of URLs"))?;
    urls.join(",").split(',').map(|url| url.parse().map_err(Error::custom)).collect()
}

pub(super) fn paths<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
    let paths = one_or_many(deserializer).ok_or_else(|| Error::custom("expected a path or a list of paths"))?;
    Ok(paths.into_iter().map(PathBuf::from).collect())
}

fn one_or_many<'de>(deserializer: impl Deserializer<'de>) -> Option<Vec<String>> {
    match toml::Value::deserialize(deserializer).ok()? {
        toml::Value::String(one) => Some(vec![one]),
        many => many.try_into().ok(),
    }
}

macro_rules! stored_as_text {
    ($($name:ty),*) => {$(
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    )*};
}

stored_as_text!(HostPort, Address, Endpoint);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_endpoint_needs_a_scheme_a_host_and_a_port() {
        for good in ["http://127.0.0.1:2379", "https://[fd00::1]:2379", "unixs:///run/etcd.sock"] {
            assert_eq!(good.parse::<Endpoint>().unwrap().to_string(), good);
        }
        for bad in ["127.0.0.1:2379", "http://etcd", "http://:2379", "ftp://a:1", "http://a:99999", "http://a:1/v3"] {
            assert!(bad.parse::<Endpoint>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_address_prints_as_something_that_means_the_same(text in r"(unix://)?\[?[a1:./]{0,5}\]?:[0-9]{1,5}") {
            if let Ok(address) = text.parse::<Address>() {
                prop_assert_eq!(address.to_string().parse(), Ok(address));
            }
        }
    }
}
