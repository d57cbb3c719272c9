//! What changed between two stored objects, as field paths. Paths only: no value leaves this module.

mod change;
mod error;
mod json;
mod list;
mod members;
mod meta;
mod node;
mod outline;
mod path;
mod public;
mod schema;
#[cfg(test)]
mod tests;
mod timestamp;
mod walk;

pub(crate) use self::change::{ChangeKind, Diff, Digits, FieldChange, Fingerprint};
pub(crate) use self::error::Unreadable;
pub(crate) use self::json::children as json_children;
pub(crate) use self::meta::{Meta, ObjectId, meta};
pub(crate) use self::outline::outline;
pub(crate) use self::path::names_bookkeeping;
pub(crate) use self::public::public_path;
pub(crate) use self::walk::{diff, diff_without_writer};
