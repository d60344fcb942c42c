//! A duplicate request cache.
