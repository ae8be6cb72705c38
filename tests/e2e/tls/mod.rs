//! TLS towards clients and towards backends.

mod backends;
mod certificates;
mod clients;

use std::net::SocketAddr;

use crate::support::*;

/// A directory with `ca.pem`, and `site.pem` and `site.key` for `a.test`.
pub struct Site {
    pub root: Authority,
    pub dir: Dir,
}

impl Site {
    pub fn new() -> Self {
        let (root, dir) = (Authority::new("root"), Dir::new());
        dir.write("ca.pem", root.pem());
        root.issue(&["a.test"]).write(&dir, "site");
        Self { root, dir }
    }

    /// Terminates TLS for a backend, with more keys for the listener.
    pub fn serve(&self, backend: &dyn std::fmt::Display, listener: &str) -> Proxy {
        Proxy::start_in(&self.dir, &config(backend, listener))
    }

    pub fn connect(&self, proxy: &Proxy) -> Connection {
        proxy.connect().tls_client(self.root.client(), "a.test")
    }

    /// What `openssl s_client` prints for one request.
    pub fn s_client(&self, openssl: &Program, address: SocketAddr, arguments: &str) -> String {
        let request = self
            .dir
            .write("request", "GET / HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n");
        let mut command = openssl.command();
        command.current_dir(self.dir.path()).stdin(std::fs::File::open(request).unwrap());
        command.args([
            "s_client",
            "-ign_eof",
            "-CAfile",
            "ca.pem",
            "-connect",
            &address.to_string(),
        ]);
        let output = run(command.args(arguments.split_whitespace()));
        output.stdout + &output.stderr
    }
}

pub fn config(backend: &dyn std::fmt::Display, listener: &str) -> String {
    let certificates = if listener.contains("tls.certificates") { "" } else { SITE_CERTIFICATE };
    format!(
        "clusters.app.backends = '{backend}'
         [[listeners]]\naddress = '127.0.0.1:0'\n{certificates}\n{listener}"
    )
}

pub const SITE_CERTIFICATE: &str = "tls.certificates = { cert = 'site.pem', key = 'site.key' }";
