//! What is allocated in each range of Service IPs, node ports and UIDs, and whether that is wrong.

mod view;

pub(crate) use self::view::{RangeAction, RangeChange, RangeMap, RangeSource, RangeView};
