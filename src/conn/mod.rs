//! Connections: TLS, and the HTTP/1.1 and HTTP/2 drivers.
