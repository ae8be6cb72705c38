//! The autoscaler's metric sources and drivers.
