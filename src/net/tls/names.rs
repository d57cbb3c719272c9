//! Which common names may connect, and the log of those that may not.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::certificate::quoted;

/// Seldom enough that the log's throttle leaves no list out.
const LIST_INTERVAL: Duration = Duration::from_secs(5);
const MAX_LISTED: usize = 1000;

#[derive(Debug, Default)]
pub(super) struct AllowedNames {
    given: Vec<String>,
    refused: Mutex<BTreeSet<String>>,
    listed: Mutex<Option<Instant>>,
}

impl AllowedNames {
    pub(super) fn new(given: &[String]) -> Self {
        Self { given: given.into(), ..Self::default() }
    }

    /// `own` is the name in the certificate that levee lends.
    pub(super) fn check(&self, name: Option<String>, own: Option<&str>) -> Result<(), String> {
        let name = name.ok_or("has no common name, so --allowed-client-names cannot admit it")?;
        if own == Some(&name) || self.given.contains(&name) {
            return Ok(());
        }
        let flag =
            shlex::try_quote(&name).ok().filter(|_| !name.contains(',') && quoted(&name) == format!("\"{name}\""));
        let remedy = match flag {
            Some(value) => format!("--allowed-client-names={value}"),
            None => "allowed_client_names, the file's form of --allowed-client-names,".into(),
        };
        let refusal = format!("{} ({remedy} would admit it)", quoted(&name));
        let mut refused = self.refused.lock();
        if refused.len() < MAX_LISTED {
            refused.insert(refusal.clone());
        }
        Err(format!("has a name that is not allowed: {refusal}"))
    }

    /// One client that keeps trying uses up the log's lines for failed handshakes, and would hide the other names.
    pub(super) fn log_refused(&self) {
        let mut listed = self.listed.lock();
        if listed.is_some_and(|at| at.elapsed() < LIST_INTERVAL) {
            return;
        }
        let refused = Vec::from_iter(std::mem::take(&mut *self.refused.lock()));
        if !refused.is_empty() {
            *listed = Some(Instant::now());
            tracing::warn!("clients refused by name: {}", refused.join(", "));
        }
    }
}
