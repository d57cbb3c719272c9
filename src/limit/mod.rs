//! Rules, protected keys, budgets and the shield's decisions. Only `gate` has a lock, a clock or metrics.

mod bucket;
pub(crate) mod explain;
mod gate;
mod limiter;
mod marks;

mod rules;
pub(crate) mod shield;
mod table;

pub(crate) use self::gate::{Admission, Gate};
pub(crate) use self::rules::LimitRequest;
