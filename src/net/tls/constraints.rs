//! A CA's name constraints, which Go applies to alternative names and never to the subject.

use x509_parser::prelude::GeneralName::{DNSName, IPAddress, RFC822Name, URI};
use x509_parser::prelude::{GeneralName, NameConstraints};

use super::certificate::{is_known_kind, wildcard_covers};

/// A name must be in no excluded subtree, and in a permitted one if there is any of its kind.
pub(super) fn allow(constraints: &NameConstraints, name: &GeneralName) -> bool {
    let mut excluded = constraints.excluded_subtrees.iter().flatten().map(|subtree| &subtree.base);
    let permitted = constraints.permitted_subtrees.iter().flatten().map(|subtree| &subtree.base);
    let mut permitted = permitted.filter(|base| same_kind(name, base)).peekable();
    // A name that cannot be read might be in any subtree, so it counts as excluded.
    !excluded.any(|base| same_kind(name, base) && (is_within(name, base) != Some(false) || serves_as(name, base)))
        && (permitted.peek().is_none() || permitted.any(|base| is_within(name, base) == Some(true)))
}

fn same_kind(name: &GeneralName, base: &GeneralName) -> bool {
    std::mem::discriminant(name) == std::mem::discriminant(base) && is_known_kind(name)
}

fn is_within(name: &GeneralName, base: &GeneralName) -> Option<bool> {
    match (name, base) {
        (DNSName(name), DNSName(base)) => is_in_domain(name, base),
        (RFC822Name(name), RFC822Name(base)) => match (name.rsplit_once('@')?, base.rsplit_once('@')) {
            ((user, host), Some((base_user, base))) => Some(user == base_user && host.eq_ignore_ascii_case(base)),
            ((_, host), None) => is_in_domain(host, base),
        },
        (URI(name), URI(base)) => {
            let uri = name.parse::<http::Uri>().ok().filter(|uri| uri.scheme().is_some())?;
            let is_address = |host: &&str| host.starts_with('[') || host.parse::<std::net::IpAddr>().is_ok();
            is_in_domain(uri.host().filter(|host| !is_address(host))?, base)
        }
        (IPAddress(address), IPAddress(base)) => {
            let (network, mask) = base.split_at(base.len() / 2);
            let mut bytes = address.iter().zip(network).zip(mask);
            Some(address.len() == network.len() && bytes.all(|((byte, network), mask)| byte & mask == network & mask))
        }
        _ => None,
    }
}

/// `example.com` holds itself and what is below it, and `.example.com` only what is below it.
fn is_in_domain(host: &str, domain: &str) -> Option<bool> {
    let readable = host.split('.').all(|label| !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_graphic()));
    let (host, domain) = (host.to_ascii_lowercase(), domain.to_ascii_lowercase());
    let ends_at_label =
        |rest: &str| rest.is_empty() || rest.ends_with('.') || domain.is_empty() || domain.starts_with('.');
    readable.then(|| host.strip_suffix(&domain).is_some_and(ends_at_label))
}

/// `*.example.com` is not below `a.example.com`, but would serve as it.
fn serves_as(name: &GeneralName, base: &GeneralName) -> bool {
    matches!((name, base), (DNSName(name), DNSName(base)) if wildcard_covers(name, base))
}
