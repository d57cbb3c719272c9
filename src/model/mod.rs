//! The data that passes between modules, crosses a process or reaches a disk. It decides nothing.

mod api;
mod brake;
mod finding;
mod key_range;
mod limits;
mod observation;
mod range;
mod record;
mod rule;
mod snapshot;
mod space;
mod units;
mod usage;

pub(crate) use self::api::*;
pub(crate) use self::brake::*;
pub(crate) use self::finding::*;
pub(crate) use self::key_range::*;
pub(crate) use self::limits::*;
pub(crate) use self::observation::*;
pub(crate) use self::range::*;
pub(crate) use self::record::*;
pub(crate) use self::rule::*;
pub(crate) use self::snapshot::*;
pub(crate) use self::space::*;
pub(crate) use self::units::*;
pub(crate) use self::usage::*;
