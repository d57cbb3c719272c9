//! Real programs on loopback.
