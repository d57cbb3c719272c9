//! RangeAllocation bitmaps.
