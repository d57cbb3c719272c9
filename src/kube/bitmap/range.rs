//! The ranges that Kubernetes allocates from, and what each offset into one stands for.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Serialize, Serializer};

use super::error::Error;
use crate::kube::key::printable_cut;

/// However wide an IPv6 range is, its bitmap allocates from this many addresses.
const IPV6_BITMAP_CAPACITY: u64 = 65535;

/// One thing that can be allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Item {
    Ip(IpAddr),
    Port(u32),
    Uids { first: u64, count: u32 },
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Port(port) => port.fmt(f),
            // As OpenShift annotates a namespace.
            Self::Uids { first, count } => write!(f, "{first}/{count}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Range {
    Cidr(IpNet),
    Ports { first: u16, last: u16 },
    Uids { first: u32, last: u32, block: u32 },
}

impl Range {
    /// How many items there are. The network address is not one, nor is IPv4's broadcast address.
    pub(crate) fn size(&self) -> u64 {
        match *self {
            Self::Cidr(net) => {
                let host_bits = net.max_prefix_len() - net.prefix_len();
                let highest = u64::MAX.checked_shr(64_u32.saturating_sub(host_bits.into())).unwrap_or(0);
                highest.saturating_sub(net.addr().is_ipv4().into())
            }
            Self::Ports { first, last } => u64::from(last - first) + 1,
            Self::Uids { first, last, block } => (u64::from(last - first) + 1) / u64::from(block),
        }
    }

    /// How many of them a bitmap hands out.
    pub(crate) fn bitmap_capacity(&self) -> u64 {
        match self {
            Self::Cidr(IpNet::V6(_)) => self.size().min(IPV6_BITMAP_CAPACITY),
            _ => self.size(),
        }
    }

    pub(crate) fn item(&self, offset: u64) -> Item {
        match *self {
            Self::Cidr(IpNet::V4(net)) => {
                Item::Ip(Ipv4Addr::from(net.addr().to_bits().wrapping_add(1).wrapping_add(offset as u32)).into())
            }
            Self::Cidr(IpNet::V6(net)) => {
                Item::Ip(Ipv6Addr::from(net.addr().to_bits().wrapping_add(u128::from(offset) + 1)).into())
            }
            Self::Ports { first, .. } => Item::Port(u32::from(first).saturating_add(offset as u32)),
            Self::Uids { first, block, .. } => {
                Item::Uids { first: offset.saturating_mul(block.into()).saturating_add(first.into()), count: block }
            }
        }
    }

    /// The inverse of [`Self::item`], for items in the range.
    pub(crate) fn offset(&self, item: Item) -> Option<u64> {
        let offset = match (*self, item) {
            (Self::Cidr(IpNet::V4(net)), Item::Ip(IpAddr::V4(ip))) => {
                ip.to_bits().checked_sub(net.addr().to_bits())?.checked_sub(1)?.into()
            }
            (Self::Cidr(IpNet::V6(net)), Item::Ip(IpAddr::V6(ip))) => {
                ip.to_bits().checked_sub(net.addr().to_bits())?.checked_sub(1)?.try_into().ok()?
            }
            (Self::Ports { first, .. }, Item::Port(port)) => port.checked_sub(first.into())?.into(),
            (Self::Uids { first, block, .. }, Item::Uids { first: start, .. }) => {
                start.checked_sub(first.into())? / u64::from(block)
            }
            _ => return None,
        };
        (offset < self.size() && self.item(offset) == item).then_some(offset)
    }

    /// Whether `item` is of this range's kind and IP family, be it inside or not.
    pub(crate) fn is_for(&self, item: Item) -> bool {
        match (self, item) {
            (Self::Cidr(net), Item::Ip(ip)) => net.addr().is_ipv4() == ip.is_ipv4(),
            (Self::Ports { .. }, Item::Port(_)) | (Self::Uids { .. }, Item::Uids { .. }) => true,
            _ => false,
        }
    }

    pub(crate) fn unit(&self) -> &'static str {
        match self {
            Self::Cidr(_) => "addresses",
            Self::Ports { .. } => "ports",
            Self::Uids { .. } => "UID blocks",
        }
    }

    /// Ascending items as runs: `10.0.0.1-10.0.0.9`, `10.0.0.12`.
    pub(crate) fn runs(self, items: impl IntoIterator<Item = Item>) -> impl Iterator<Item = String> {
        let mut items = items.into_iter().peekable();
        std::iter::from_fn(move || {
            let start = items.next()?;
            let mut end = start;
            while let Some(next) = self.offset(end).and_then(|at| items.next_if_eq(&self.item(at + 1))) {
                end = next;
            }
            Some(match (start, end) {
                _ if start == end => start.to_string(),
                (Item::Uids { first, count }, Item::Uids { first: last, .. }) => {
                    format!("{first}-{}/{count}", last + u64::from(count) - 1)
                }
                _ => format!("{start}-{end}"),
            })
        })
    }
}

impl FromStr for Range {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let numbers = || {
            let (first, rest) = text.split_once('-')?;
            Some(match rest.split_once('/') {
                None => {
                    let (first, last) = (first.parse().ok()?, rest.parse().ok()?);
                    (first <= last).then_some(Self::Ports { first, last })?
                }
                Some((last, block)) => {
                    let (first, last, block) = (first.parse().ok()?, last.parse().ok()?, block.parse().ok()?);
                    (first <= last && block > 0).then_some(Self::Uids { first, last, block })?
                }
            })
        };
        let cidr = text.parse().ok().map(|net: IpNet| Self::Cidr(net.trunc()));
        cidr.or_else(numbers).ok_or_else(|| Error::Range(printable_cut(text.as_bytes(), 64).into_owned()))
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cidr(net) => net.fmt(f),
            Self::Ports { first, last } => write!(f, "{first}-{last}"),
            Self::Uids { first, last, block } => write!(f, "{first}-{last}/{block}"),
        }
    }
}

impl Serialize for Range {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Item {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn range(text: &str) -> Range {
        text.parse().unwrap()
    }

    #[test]
    fn offsets_mean_what_they_mean_to_kubernetes() {
        for (text, offset, item, capacity) in [
            ("10.192.0.0/12", 175_444, "10.194.173.85", 1_048_574),
            ("10.96.0.0/12", 572_903, "10.104.189.232", 1_048_574),
            ("10.0.0.7/27", 29, "10.0.0.30", 30),
            ("fd00:10:96::/108", 62_985, "fd00:10:96::f60a", 65_535),
            ("fd00::/120", 254, "fd00::ff", 255),
            ("30000-32767", 2767, "32767", 2768),
            ("1000000000-1999999999/10000", 3, "1000030000/10000", 100_000),
        ] {
            assert_eq!(range(text).item(offset).to_string(), item);
            assert_eq!(range(text).bitmap_capacity(), capacity, "{text}");
        }
        assert_eq!(["fd00::/64", "fd00::/48"].map(|text| range(text).size()), [u64::MAX; 2]);
        assert_eq!(["10.0.0.0/31", "10.0.0.0/32", "::1/128"].map(|text| range(text).size()), [0; 3]);
    }

    #[test]
    fn neighbours_join_into_runs() {
        let runs = |text| range(text).runs([0, 1, 2, 9].map(|offset| range(text).item(offset))).collect::<Vec<_>>();
        assert_eq!(runs("10.0.0.0/24"), ["10.0.0.1-10.0.0.3", "10.0.0.10"]);
        assert_eq!(runs("1000-9999/100"), ["1000-1299/100", "1900/100"]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn whatever_parses_maps_offsets_both_ways(
            text in r"[0-9]{1,6}-[0-9]{1,6}(/[0-9]{1,2})?|(255|10)\.255\.0\.9/[0-9]{1,2}|f[df]ff::/1?[0-9]{1,2}|\PC*",
            offset: u64,
        ) {
            if let Ok(range) = text.parse::<Range>() {
                prop_assert_eq!(range.to_string().parse(), Ok(range));
                prop_assert_eq!(range.offset(range.item(range.size())), None);
                if let Some(offset) = offset.checked_rem(range.size()) {
                    prop_assert_eq!(range.offset(range.item(offset)), Some(offset));
                }
            }
        }
    }
}
