//! Takes levee out of a manifest. The sidecars' own flags say where etcd is, so no saved copy is needed.

use serde_json::Value;

use super::manifest::{NAME, Refusal, TLS_FLAGS, from_yaml, socket, suffix};

pub(super) fn without_levee(yaml: &str) -> Result<String, Refusal> {
    let mut pod: Value = from_yaml(yaml)?;
    pod.get_mut("spec").and_then(restore).ok_or(Refusal::NotPatched)?;
    serde_saphyr::to_string(&pod).map_err(|error| Refusal::NotAPod(error.to_string()))
}

fn restore(spec: &mut Value) -> Option<()> {
    let named = |cluster| take(spec, "initContainers", |it| it["name"] == format!("{NAME}{}", suffix(cluster))).pop();
    let sidecars: Vec<_> = (0..).map_while(named).collect();
    let main = sidecars.first()?;
    let is_ours = |item: &Value| {
        let mut mounts = main["volumeMounts"].as_array().into_iter().flatten();
        item["name"].as_str().is_some_and(|name| name.starts_with(NAME)) && mounts.any(|it| it["name"] == item["name"])
    };
    take(spec, "volumes", is_ours);
    let apiserver = spec.get_mut("containers")?.as_array_mut()?.iter_mut().find(|it| it["name"] == "kube-apiserver")?;
    take(apiserver, "volumeMounts", is_ours);

    let mut restored = None;
    for list in ["command", "args"] {
        let Some(words) = apiserver.get_mut(list).and_then(Value::as_array_mut) else { continue };
        for word in std::mem::take(words) {
            if word == format!("--etcd-servers={}", socket(0)) {
                // In kubeadm's order.
                words
                    .extend(TLS_FLAGS.iter().filter_map(|name| Some(format!("--{name}={}", flag(main, name)?).into())));
                words.push(format!("--etcd-servers={}", flag(main, "etcd")?).into());
                restored = Some(());
            } else if let Some(overrides) = word.as_str().filter(|word| word.starts_with("--etcd-servers-overrides=")) {
                let direct = sidecars.iter().try_fold(overrides.to_owned(), |text, sidecar| {
                    Some(text.replace(flag(sidecar, "listen")?, &flag(sidecar, "etcd")?.replace(',', ";")))
                });
                words.push(direct?.into());
            } else {
                words.push(word);
            }
        }
    }
    restored
}

fn flag<'a>(sidecar: &'a Value, name: &str) -> Option<&'a str> {
    let prefix = format!("--{name}=");
    sidecar["command"].as_array()?.iter().rev().find_map(|word| word.as_str()?.strip_prefix(&prefix))
}

/// Removes the items that match from a list, and the list if that empties it.
fn take(parent: &mut Value, list: &str, matches: impl Fn(&Value) -> bool) -> Vec<Value> {
    let Some(items) = parent.get_mut(list).and_then(Value::as_array_mut) else { return Vec::new() };
    let taken = items.extract_if(.., |item| matches(item)).collect();
    if items.is_empty() {
        parent.as_object_mut().and_then(|parent| parent.shift_remove(list));
    }
    taken
}
