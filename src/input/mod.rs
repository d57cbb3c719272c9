//! Stored values as people have them.
