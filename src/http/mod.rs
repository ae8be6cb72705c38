//! The version-neutral message and its codecs.

mod criticality;
pub use criticality::Criticality;
