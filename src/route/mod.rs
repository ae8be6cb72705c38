//! Matching a request to a route, and editing it.
