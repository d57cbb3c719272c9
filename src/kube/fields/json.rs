//! Splits JSON into its children without parsing them.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::error::{MAX_CHILDREN, Unreadable};

/// A string, borrowed unless it has escapes.
#[derive(Deserialize)]
struct JsonText<'a>(#[serde(borrow)] Cow<'a, str>);

pub(super) fn text(json: &str) -> Option<Cow<'_, str>> {
    serde_json::from_str::<JsonText>(json).ok().map(|text| text.0)
}

/// The names and text of an object's members, or of a list's items, whose names are empty.
pub(crate) fn children(json: &str) -> Result<Vec<(Cow<'_, str>, &str)>, Unreadable> {
    let (mut parser, mut children) = (serde_json::Deserializer::from_str(json), Vec::new());
    match parser.deserialize_any(Collect(&mut children)).and_then(|()| parser.end()) {
        Ok(()) => Ok(children),
        Err(_) if children.len() > MAX_CHILDREN => Err(Unreadable::TooWide),
        Err(_) => Err(Unreadable::Json),
    }
}

struct Collect<'v, 'a>(&'v mut Vec<(Cow<'a, str>, &'a str)>);

impl<'a> Collect<'_, 'a> {
    fn push<E: Error>(&mut self, name: Cow<'a, str>, value: &'a RawValue) -> Result<(), E> {
        self.0.push((name, value.get()));
        if self.0.len() > MAX_CHILDREN { Err(E::custom("too many children")) } else { Ok(()) }
    }
}

impl<'a> Visitor<'a> for Collect<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or a list")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some((JsonText(name), value)) = members.next_entry()? {
            self.push(name, value)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.push("".into(), item)?;
        }
        Ok(())
    }
}
