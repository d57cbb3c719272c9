//! levee explains every allocation of a Service IP or node port, live and offline.

mod bitmaps;
mod clusters;
mod offline;
mod recovery;
mod support;
mod traffic;
