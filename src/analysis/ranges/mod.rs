//! Service IP, node port and UID ranges.
