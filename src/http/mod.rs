//! The version-neutral message and its codecs.
