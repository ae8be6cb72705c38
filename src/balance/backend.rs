//! A backend as its source lists it, and as shards know it.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use socket2::SockAddr;

use crate::id::BackendId;

/// What a static list, discovery or the autoscaler says about one backend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub address: Address,
    /// Identifies it in the ring, commands and metrics. Without one, the address does.
    pub name: Option<String>,
    /// The DNS name that led to the address, which its certificate should bear.
    pub host: Option<String>,
    /// Zero takes no traffic.
    pub weight: u32,
    pub standing: Standing,
    /// It has just passed the cluster's health check, so it need not wait for another.
    pub checked: bool,
}

impl Endpoint {
    pub fn new(address: impl Into<Address>) -> Self {
        let address = address.into();
        Self {
            address,
            name: None,
            host: None,
            weight: 1,
            standing: Standing::Ready,
            checked: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Standing {
    Ready,
    /// Shutting down but still serving: used only while no backend is ready.
    Terminating,
    /// Listed, but not to be used.
    NotReady,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    Ip(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    pub fn to_socket_address(&self) -> io::Result<SockAddr> {
        match self {
            Self::Ip(address) => Ok((*address).into()),
            Self::Unix(path) => SockAddr::unix(path),
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Ip(address)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// What never changes about a backend.
#[derive(Debug, PartialEq, Eq)]
pub struct Backend {
    pub address: Address,
    /// Its given name, or else its address.
    pub name: Arc<str>,
    /// The DNS name that led to the address, which its certificate should bear.
    pub host: Option<Arc<str>>,
    /// Stands for it in an affinity cookie. Every instance computes the same.
    pub token: u64,
}

impl Backend {
    /// What its certificate should bear, unless the cluster says otherwise.
    pub fn server_name(&self) -> String {
        match (&self.host, &self.address) {
            (Some(host), _) => host.to_string(),
            (None, Address::Ip(address)) => address.ip().to_string(),
            (None, Address::Unix(_)) => "localhost".into(),
        }
    }
}

/// Hands out ids whose low bits are a dense index, so that finding a backend needs no hashing.
/// The high bits count the uses of that index, so that no id is given twice.
#[derive(Debug, Default)]
pub(super) struct Ids {
    next_index: u32,
    free: VecDeque<BackendId>,
}

impl Ids {
    pub fn take(&mut self) -> Option<BackendId> {
        if let Some(id) = self.free.pop_front() {
            return Some(id);
        }
        (self.next_index < INDEXES).then(|| {
            self.next_index += 1;
            BackendId(self.next_index - 1)
        })
    }

    pub fn retire(&mut self, id: BackendId) {
        self.free.extend(id.0.checked_add(INDEXES).map(BackendId));
    }
}

#[inline]
pub(super) fn index(id: BackendId) -> usize {
    (id.0 % INDEXES) as usize
}

/// The most backends that one cluster can have.
const INDEXES: u32 = 1 << 20;

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn ids_stay_dense_and_never_repeat() {
        let mut ids = Ids::default();
        let mut seen = HashSet::new();
        for _ in 0..10_000 {
            let id = ids.take().unwrap();
            assert!(seen.insert(id) && index(id) < 3);
            ids.retire(id);
        }
    }
}
