//! How many instances a cluster should have.
