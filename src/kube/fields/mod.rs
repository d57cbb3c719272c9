//! Which fields differ between two values, and who managedFields says wrote them.
