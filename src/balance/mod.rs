//! Choosing a backend.
