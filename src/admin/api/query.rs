//! Query strings. A wrong one is refused with the name of the parameter at fault.

use clap::ValueEnum;

use crate::kube::key::printable_cut;
use crate::model::{ApiError, By, MAX_ROWS};

const DEFAULT_LIMIT: usize = 20;

pub(crate) struct Query(Vec<(String, String)>);

impl Query {
    pub(crate) fn parse(text: &str, known: &[&str]) -> Result<Self, ApiError> {
        let mut pairs: Vec<(String, String)> = Vec::new();
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            if !known.contains(&&*name) {
                let known = if known.is_empty() { "none".into() } else { known.join(", ") };
                let name = printable_cut(name.as_bytes(), 64);
                return Err(ApiError::new(&name, format!("is not known; this route takes {known}")));
            }
            if pairs.iter().any(|(seen, _)| *seen == name) {
                return Err(ApiError::new(&name, "is given twice"));
            }
            if value.is_empty() {
                return Err(ApiError::new(&name, "is empty"));
            }
            pairs.push((name.into(), value.into()));
        }
        Ok(Self(pairs))
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn by(&self) -> Result<By, ApiError> {
        By::from_str(self.get("by").unwrap_or("writes"), false).map_err(|_| {
            let names: Vec<_> = By::value_variants().iter().map(|&by| by.to_string()).collect();
            ApiError::new("by", format!("must be one of {}", names.join(", ")))
        })
    }

    pub(super) fn limit(&self) -> Result<usize, ApiError> {
        let Some(text) = self.get("limit") else { return Ok(DEFAULT_LIMIT) };
        let limit = text.parse().ok().filter(|limit| (1..=MAX_ROWS).contains(limit));
        limit.ok_or_else(|| ApiError::new("limit", format!("must be a whole number from 1 to {MAX_ROWS}")))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_key_survives_encoding(key in "(?s).+") {
            let text = form_urlencoded::Serializer::new(String::new()).append_pair("key", &key).finish();
            let query = Query::parse(&text, &["key"]).unwrap();
            prop_assert_eq!(query.get("key"), Some(key.as_str()));
        }

        #[test]
        fn a_refusal_names_its_parameter_in_plain_text(text in "(by|limit|%1b|[=&0-9a%])*") {
            if let Err(error) = Query::parse(&text, &["by", "limit"]).and_then(|query| query.by().and(query.limit())) {
                prop_assert!(error.error.contains(&error.parameter) && !error.error.contains(char::is_control));
            }
        }
    }
}
