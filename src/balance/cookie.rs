//! The affinity cookie.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::config::{Affinity, SameSite};

/// Reads and writes one cluster's cookie.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cookie {
    name: String,
    attributes: String,
}

impl Cookie {
    pub fn new(cluster: &str, affinity: &Affinity) -> Self {
        // Two clusters behind one host would overwrite each other's cookie if they shared a name.
        let own_name = || format!("shardgate-{:08x}", xxh3_64(cluster.as_bytes()) >> 32);
        let same_site = match affinity.same_site {
            SameSite::Strict => "Strict",
            SameSite::Lax => "Lax",
            SameSite::None => "None",
        };
        let mut attributes = format!("; Path=/; HttpOnly; SameSite={same_site}");
        if let Some(domain) = &affinity.domain {
            attributes += &format!("; Domain={domain}");
        }
        if let Some(max_age) = affinity.max_age {
            attributes += &format!("; Max-Age={}", max_age.get().as_secs().max(1));
        }
        Self { name: affinity.cookie.clone().unwrap_or_else(own_name), attributes }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The token in a cookie's value.
    pub fn parse(value: &[u8]) -> Option<u64> {
        u64::from_str_radix(str::from_utf8(value).ok()?, 16).ok()
    }

    /// Appends the value of a `Set-Cookie` field.
    pub fn write(&self, token: u64, over_https: bool, out: &mut Vec<u8>) {
        out.extend_from_slice(self.name.as_bytes());
        out.push(b'=');
        let digit = |place: u32| b"0123456789abcdef"[(token >> (4 * place)) as usize % 16];
        out.extend((0..16).rev().map(digit));
        out.extend_from_slice(self.attributes.as_bytes());
        if over_https {
            out.extend_from_slice(b"; Secure");
        }
    }
}

pub(super) fn token(cluster: &str, backend: &str) -> u64 {
    xxh3_64_with_seed(backend.as_bytes(), xxh3_64(cluster.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Period;

    #[test]
    fn writes_what_it_reads() {
        let max_age = Some(Period::from_secs(60));
        let affinity = Affinity { cookie: Some("Stay".into()), max_age, ..Affinity::default() };
        let mut field = Vec::new();
        Cookie::new("app", &affinity).write(0xbeef, true, &mut field);
        let expected = "Stay=000000000000beef; Path=/; HttpOnly; SameSite=Lax; Max-Age=60; Secure";
        assert_eq!(str::from_utf8(&field), Ok(expected));
        assert_eq!(Cookie::parse(&field[5..21]), Some(0xbeef));
        assert_eq!(Cookie::parse(b"\xff"), None);
    }

    #[test]
    fn a_token_is_the_same_in_every_version() {
        assert_eq!(token("app", "10.0.0.1:80"), 0x90cf_b0fd_4f94_4e12);
    }

    #[test]
    fn clusters_do_not_share_a_default_name() {
        let name = |cluster| Cookie::new(cluster, &Affinity::default()).name;
        assert_ne!(name("shop"), name("blog"));
    }
}
