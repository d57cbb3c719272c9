//! Rules, protected keys, budgets and the shield's decisions. Only `gate` has a lock, a clock or metrics.

pub(crate) mod brakes;
mod bucket;
pub(crate) mod explain;
mod fair;
mod gate;
mod limiter;
mod marks;
mod matching;
mod rules;
pub(crate) mod shield;
mod table;
mod values;

pub(crate) use self::gate::{Admission, Gate};
pub(crate) use self::matching::LimitRequest;
