//! What a source lists.

use serde::{Deserialize, Serialize};

use crate::balance::Standing;
use crate::config::{Backend, BackendAddress};

/// A backend, or a name that stands for several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Target {
    pub address: BackendAddress,
    pub name: Option<String>,
    pub weight: u32,
    pub standing: Standing,
}

impl Target {
    pub fn new(address: BackendAddress) -> Self {
        Self { address, name: None, weight: 1, standing: Standing::Ready }
    }

    pub fn host(&self) -> Option<&str> {
        match &self.address {
            BackendAddress::Name { host, .. } => Some(host),
            _ => None,
        }
    }
}

impl From<&Backend> for Target {
    fn from(backend: &Backend) -> Self {
        let (name, weight) = (backend.name.clone(), backend.weight.get());
        Self { name, weight, ..Self::new(backend.address.clone()) }
    }
}
