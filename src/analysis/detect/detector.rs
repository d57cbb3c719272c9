//! What a kind of finding implements, and how its typed result becomes words and JSON.

use serde::Serialize;
use serde_json::{Map, Value};

use super::context::DetectContext;
use super::detection::{Candidate, Detection};
use super::flow;
use super::remedy::Remedy;
use crate::model::{AlertDetails, Finding, Severity, UNKNOWN};

/// A kind of finding. The type holds the evidence: the fields that it serialises are `evidence` in the API.
pub(super) trait Detector: Serialize + Sized {
    /// Whether it goes by how often something happens, which replayed history cannot show for certain.
    const BY_RATE: bool = true;

    /// All that is true now.
    fn detect(context: &DetectContext<'_>) -> Vec<(Detection, Self)>;

    /// One sentence, without its full stop.
    fn summary(&self, about: &Detection) -> String;

    /// What cures it. The remedy, which only buys time, is added after this.
    fn advice(&self, about: &Detection) -> String;
}

/// How a kind reaches the rules in `config/alerts.yaml`.
#[derive(Clone, Copy)]
pub(super) enum Alert {
    /// By the general alerts, whose rules need no change for it. One subject's findings of one topic are one alert.
    Topic(&'static str),
    /// By the alert of this name.
    Own(&'static str),
}

pub(super) fn run<D: Detector>(context: &DetectContext<'_>, rank: usize, alert: Alert) -> Vec<Candidate> {
    let mut candidates: Vec<Candidate> = Vec::new();
    for (detection, evidence) in D::detect(context) {
        let mut finding = describe(context, &detection, &evidence);
        let (name, topic) = match alert {
            Alert::Own(name) => (name, ""),
            Alert::Topic(topic) if finding.severity == Severity::Critical => ("LeveeCriticalFinding", topic),
            Alert::Topic(topic) => ("LeveeFinding", topic),
        };
        finding.alert = (finding.severity > Severity::Info).then(|| name.into());
        finding.details = AlertDetails {
            topic,
            main_namespace: detection.main_namespace.clone(),
            owner: detection.owner.clone(),
            managers: finding.writers.iter().filter(|it| context.is_manager(&finding.resource, it)).cloned().collect(),
        };
        // The two families of a ServiceCIDR share a key, and so a finding.
        match candidates.iter_mut().find(|first| !finding.ranges.is_empty() && first.finding.key == finding.key) {
            Some(first) => merge(&mut first.finding, finding),
            None => candidates.push(Candidate { rank, finding, detection }),
        }
    }
    candidates
}

fn describe<D: Detector>(context: &DetectContext<'_>, about: &Detection, evidence: &D) -> Finding {
    let mut figures = figures(evidence);
    let mut todo = evidence.advice(about);
    let is_logged = context.callers.is_following() || about.resource == "other";
    if !is_logged && about.ranges.is_empty() && about.writers.iter().any(|writer| writer == UNKNOWN) {
        todo += " The apiserver's audit log can name the client: see --apiserver-audit-log.";
    }
    todo += about.remedy.sentence();
    if let Remedy::Tighten(limited, _) = about.remedy {
        figures.extend(self::figures(&serde_json::json!({ "limited": limited })));
    }
    if context.replayed {
        figures.insert("replayed".into(), true.into());
    }
    let doubt =
        if context.replayed && D::BY_RATE { "; etcd keeps no times, so this may be normal traffic" } else { "" };
    let (id, cost) = (about.id(context.kind), about.flow.and_then(|flow| flow.cost()));
    let had = context.open.iter().find(|open| open.finding.id == id).map(|open| open.finding.severity);
    let by_cost = cost.map(|cost| flow::severity(cost, had.unwrap_or(Severity::Info), context.settings()));
    let rule = about.remedy.toml(&id);
    Finding {
        remedy: about.remedy.rule(&id),
        wasted: about.remedy.is_for_waste(),
        id,
        severity: about.severity.or(by_cost).unwrap_or_default(),
        cost,
        kind: context.kind.into(),
        resource: about.resource.clone(),
        namespace: about.namespace.clone(),
        key: about.key.clone(),
        fields: about.fields.clone(),
        writers: about.writers.clone(),
        ranges: about.ranges.clone(),
        summary: format!("{}{doubt}.", evidence.summary(about)),
        evidence: figures,
        advice: rule.as_ref().map_or_else(|| todo.clone(), |rule| format!("{todo}\n\n{rule}")),
        todo,
        rule,
        ..Finding::default()
    }
}

/// A [`super::words::Pace`] called `writes` becomes `writes_per_second`, unless it is a count from history.
fn figures(evidence: &impl Serialize) -> Map<String, Value> {
    let Ok(Value::Object(fields)) = serde_json::to_value(evidence) else { return Map::new() };
    let figure = |(name, value): (String, Value)| match value.get("per_second").and_then(Value::as_f64) {
        Some(rate) => {
            let scale = if rate < 0.1 { 10_000.0 } else { 100.0 };
            (name + "_per_second", ((rate * scale).round() / scale).into())
        }
        None => (name, value),
    };
    fields.into_iter().map(figure).collect()
}

fn merge(first: &mut Finding, mut second: Finding) {
    first.summary = format!("{} {}", first.summary, second.summary);
    second.ranges.retain(|range| !first.ranges.contains(range));
    first.ranges.extend(second.ranges);
    for (name, value) in second.evidence {
        first.evidence.entry(name).or_insert(value);
    }
}
