//! What a key is, for someone who has never seen it, and the commands that show more.

use crate::kube::key::{KeyParts, REDACTED, Resource, printable, shell_word};
use crate::kube::policy::COMPACTION_KEY;

pub(super) fn describe(key: &[u8], parts: &KeyParts<'_>) -> String {
    if key == COMPACTION_KEY.as_bytes() {
        return "The key through which apiservers agree who compacts etcd's history, every five minutes by default."
            .into();
    }
    let resource = parts.resource.to_string();
    let place = parts.namespace.map(|namespace| format!(" in namespace {}", printable(namespace.as_bytes())));
    let place = place.unwrap_or_default();
    let name = match parts.name {
        _ if parts.resource == Resource::OTHER => {
            return "A key outside the Kubernetes prefixes that levee knows.".into();
        }
        None if resource == "health" => {
            return "The key that the apiserver reads to probe etcd. It need not exist.".into();
        }
        None => return format!("The prefix that is read to list {resource}{place}."),
        Some(name) => printable(name.as_bytes()),
    };
    let bitmap = |what: &str| {
        format!(
            "The bitmap of {what}: one bit each, set while it is taken. The whole value is written again for every change."
        )
    };
    let plural = parts.resource.plural;
    match (plural, &*name) {
        ("ranges", "serviceips") => bitmap("Service cluster IPs"),
        ("ranges", "secondaryserviceips") => bitmap("Service cluster IPs of the second IP family"),
        ("ranges", "servicenodeports") => bitmap("Service node ports"),
        ("rangeallocations", "scc-uid") => bitmap("the UID blocks that OpenShift gives to namespaces"),
        ("masterleases", _) => format!("The heartbeat that keeps the apiserver at {name} in the kubernetes Service."),
        _ => format!("The object {name} of {resource}{place}.{}", remark(&resource)),
    }
}

fn remark(resource: &str) -> &'static str {
    match resource {
        "leases" => " A Lease is renewed every few seconds by design, for leader election or a node's heartbeat.",
        "events" => " An Event is written again each time that it repeats, and expires by itself.",
        "ipaddresses" => " It reserves that address for a Service.",
        "servicecidrs" => " It names a range that Service addresses are taken from.",
        "resourcequotas" => " Its status is written whenever something that it counts is created.",
        _ => "",
    }
}

/// `key` is in printable form, which is how `levee audit` takes it.
pub(super) fn commands(key: &str, parts: &KeyParts<'_>) -> Vec<String> {
    let is_object = !["other", "ranges", "masterleases", "peerserverleases"].contains(&parts.resource.plural);
    // A name that had to be escaped is not one that kubectl could be given.
    let kubectl = parts.name.filter(|_| {
        is_object && !key.contains('\\') && !key.ends_with(REDACTED) && !parts.resource.plural.starts_with('-')
    });
    let kubectl = kubectl.map(|name| {
        let namespace = parts.namespace.map(|namespace| format!(" --namespace={}", shell_word(namespace)));
        let object = shell_word(&format!("{}/{name}", parts.resource)).into_owned();
        // This prints who manages the object, and none of its data.
        format!(
            "kubectl get {object}{} -o jsonpath='{{.metadata.managedFields[*].manager}}'",
            namespace.unwrap_or_default()
        )
    });
    kubectl.into_iter().chain([format!("levee audit --records --key={} AUDIT_LOG", shell_word(key))]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_a_quoted_name_back_as_it_was() {
        for name in [
            "plain",
            "",
            r"\x1b;*",
            "/registry/pods/a/b",
            "a b",
            "$(echo x)",
            "`echo x`",
            "it's; echo x",
            "\"*\"",
            "~",
            "{a,b}",
        ] {
            let script = format!("printf '[%s]' {}", shell_word(name));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("[{name}]"));
        }
    }
}
