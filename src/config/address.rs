//! Addresses, networks and host names.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use ipnet::IpNet;

use super::reference::noted_path;
use super::{Reference, Textual, textual};

/// An address to listen on. `:8080` means every IPv4 interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BindAddress(pub SocketAddr);

impl FromStr for BindAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(address) = text.parse() {
            return Ok(Self(address));
        }
        match host_and_port(text)? {
            ("", port) => Ok(Self((Ipv4Addr::UNSPECIFIED, port).into())),
            ("localhost", port) => Ok(Self((Ipv4Addr::LOCALHOST, port).into())),
            _ => Err(format!("{text:?} is not {}", Self::EXPECTED)),
        }
    }
}

impl fmt::Display for BindAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

textual!(BindAddress: "an IP address and port, such as \"0.0.0.0:8080\" or \"[::]:8080\"");

/// Where a backend is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BackendAddress {
    Ip(SocketAddr),
    /// Stands for all of the name's addresses, and follows DNS.
    Name {
        host: String,
        port: u16,
    },
    Unix(PathBuf),
}

impl FromStr for BackendAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix:") {
            let path = noted_path(path, Reference::Connect)?;
            if path.as_os_str().len() > LONGEST_SOCKET_PATH {
                return Err(format!(
                    "{path:?} is longer than the {LONGEST_SOCKET_PATH} bytes that Linux allows \
                     in a socket's path"
                ));
            }
            return Ok(Self::Unix(path));
        }
        let address = match text.parse() {
            Ok(address) => Self::Ip(address),
            Err(_) => {
                let (host, port) = host_and_port(text)?;
                if host.is_empty() {
                    return Err(format!("{text:?} needs a host, as in \"127.0.0.1:{port}\""));
                }
                let is_number = host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
                if is_number || !is_host_name(host) {
                    return Err(format!("{host:?} is neither an IP address nor a host name"));
                }
                Self::Name { host: host.to_ascii_lowercase(), port }
            }
        };
        match address {
            Self::Ip(address) if address.port() == 0 => Err(PORT_ZERO.into()),
            Self::Name { port: 0, .. } => Err(PORT_ZERO.into()),
            address => Ok(address),
        }
    }
}

impl fmt::Display for BackendAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Name { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl serde::Serialize for BackendAddress {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

textual!(BackendAddress: "an address such as \"10.0.0.1:80\", \"app.internal:80\" or \"unix:app.sock\"");

/// A network, or a single address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Network(pub IpNet);

impl Network {
    /// An IPv4 client of a dual-stack socket counts as its IPv4 address.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<IpNet>()
            .or_else(|_| text.parse::<IpAddr>().map(|address| address.to_canonical().into()))
            .map(|network| Self(network.trunc()))
            .map_err(|_| format!("{text:?} is not {}", Self::EXPECTED))
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

textual!(Network: "an IP address or a network, such as \"10.0.0.0/8\"");

/// The hosts that a route or an SNI rule is for. Names are kept in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HostPattern {
    Exact(String),
    /// `*.example.com`, kept as `.example.com`: one or more labels before it. `*` is the empty suffix.
    Suffix(String),
}

impl HostPattern {
    /// `host` has no port and no final dot; its case does not matter.
    pub fn matches(&self, host: &[u8]) -> bool {
        match self {
            Self::Exact(name) => host.eq_ignore_ascii_case(name.as_bytes()),
            Self::Suffix(suffix) => (host.len().checked_sub(suffix.len()))
                .is_some_and(|start| host[start..].eq_ignore_ascii_case(suffix.as_bytes())),
        }
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let bracketed = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
        if name == "*" || name.strip_prefix("*.").is_some_and(is_host_name) {
            return Ok(Self::Suffix(name[1..].into()));
        }
        if is_host_name(&name) || bracketed.is_some_and(|ip| ip.parse::<IpAddr>().is_ok()) {
            return Ok(Self::Exact(name));
        }
        let cure = if name.contains('/') {
            "write the name alone, with no scheme or path"
        } else if name.contains(':') {
            "hosts match on any port, so leave it out; an IPv6 address goes in brackets"
        } else if name.contains('*') {
            "a wildcard is a whole first label, as in \"*.example.com\""
        } else if !name.is_ascii() {
            "write an international name in its \"xn--\" form"
        } else {
            "write one such as \"example.com\""
        };
        Err(format!("{text:?} is not a host name; {cure}"))
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => f.write_str(name),
            Self::Suffix(suffix) => write!(f, "*{suffix}"),
        }
    }
}

textual!(HostPattern: "a host name, such as \"example.com\" or \"*.example.com\"");

fn host_and_port(text: &str) -> Result<(&str, u16), String> {
    if text.contains("://") {
        return Err(format!("{text:?} is a URL; write only the host and port, as in \"app:8080\""));
    }
    let Some((host, port)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
        return Err(format!("{text:?} needs a host and a port, as in \"127.0.0.1:8080\""));
    };
    if host.contains(':') && !host.starts_with('[') {
        return Err("an IPv6 address goes in brackets, as in \"[::1]:8080\"".into());
    }
    let port = port.parse().map_err(|_| format!("{port:?} is not a port from 1 to 65535"))?;
    Ok((host, port))
}

pub(super) fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    name.len() <= 254 && name.strip_suffix('.').unwrap_or(name).split('.').all(is_label)
}

const LONGEST_SOCKET_PATH: usize = 107;
const PORT_ZERO: &str = "a backend's port cannot be 0";
