//! Asks a running levee.
