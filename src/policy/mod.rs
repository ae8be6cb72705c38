//! Rules for overload and failure.
