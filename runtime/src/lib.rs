//! Part of opwright.
