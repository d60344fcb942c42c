//! Zero-copy XDR.
