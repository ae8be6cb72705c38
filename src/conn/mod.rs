//! Connections: one stream type with or without TLS, and the HTTP/1.1 and HTTP/2 drivers on it.

mod dial;
mod fault;
pub mod h1;
pub mod h2;
pub mod proxy_header;
mod side;
mod stream;
pub mod tls;
mod trailers;

pub use dial::{Target, dial};
pub use fault::{Fault, Flaw};
pub use side::{Downstream, Piece, Side, Spliced};
pub use stream::{Parcel, Stream};
pub use trailers::Trailers;
