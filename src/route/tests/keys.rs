use super::*;

#[test]
fn the_first_key_that_is_present_is_hashed() {
    let mut matcher = matcher(&[""]);
    let mut hash = |text| matcher.hash(2, &request(text), CLIENT);
    let ann = Some(xxhash_rust::xxh3::xxh3_64(b"ann"));
    assert_eq!(hash("GET /u/bob?user=bob|Cookie: user=bob|User: ann"), ann);
    assert_eq!(hash("GET /u/bob?user=bob|Cookie: user=ann|User: "), ann);
    assert_eq!(hash("GET /u/bob?user=%61nn"), ann);
    assert_eq!(hash("GET /u/%61nn/x"), ann);
    assert_eq!(hash("GET /other"), None);
}

#[test]
fn an_address_has_one_hash_on_either_kind_of_socket() {
    let expected = xxhash_rust::xxh3::xxh3_64(&[192, 0, 2, 7]);
    assert_eq!(hash_address(CLIENT), expected);
    assert_eq!(hash_address("::ffff:192.0.2.7".parse().unwrap()), expected);
}

#[test]
fn a_limit_key_cannot_be_respelled_or_forged() {
    let mut matcher =
        matcher(&["rate_limit.key = ['query:key', 'client_ip']", "rate_limit.key = 'path'"]);
    let mut key = |route, text, client: &str| {
        matcher.limit_key(route, &request(text), client.parse().unwrap())
    };
    assert_eq!(key(0, "GET /", "2001:db8::1"), key(0, "GET /", "2001:db8::ffff:2"));
    assert_ne!(key(0, "GET /", "2001:db8::1"), key(0, "GET /", "2001:db8:0:1::1"));
    assert_ne!(key(0, "GET /", "::ffff:1.1.1.1"), key(0, "GET /", "::ffff:1.1.1.2"));
    assert_ne!(key(0, "GET /?key=AAAA", "::1"), key(0, "GET /", "65.65.65.65"));
    assert_eq!(key(1, "GET /login", "::1"), key(1, "GET //a/../%6cogin;1", "::1"));
}

/// The users, of 4,000, that a split sends to its second cluster.
fn canaries(weight: u32, header: &str, seed: u64) -> HashSet<u32> {
    let mut matcher = matcher(&[format!(
        "split = [{{ cluster = 'a', weight = {} }}, {{ cluster = 'b', weight = {weight} }}], \
         sticky = 'header:user', fallback = 'c'",
        100 - weight
    )]);
    let mut rng = StdRng::seed_from_u64(seed);
    let is_canary = |user: &u32| {
        let action =
            matcher.action(0, &request(&format!("GET /|{header}: {user}")), CLIENT, &mut rng);
        action == Action::Forward { cluster: 1, fallback: Some(2) }
    };
    (0..4000).filter(is_canary).collect()
}

#[test]
fn a_split_follows_its_weights() {
    for header in ["user", "other"] {
        assert_eq!(canaries(0, header, 1).len(), 0);
        assert!((340..460).contains(&canaries(10, header, 1).len()));
        assert_eq!(canaries(100, header, 1).len(), 4000);
    }
}

#[test]
fn a_sticky_user_stays_on_a_growing_canary() {
    assert_eq!(canaries(10, "user", 1), canaries(10, "user", 2));
    assert_ne!(canaries(10, "other", 1), canaries(10, "other", 2));
    assert!(canaries(10, "user", 1).is_subset(&canaries(25, "user", 2)));
}
