//! What holds for any input, however it is split.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::http::h1;

/// Mostly plausible frames on a few streams, so that deep states are reached.
fn any_frame() -> impl Strategy<Value = Vec<u8>> {
    let id = || select(&[1u32, 3, 5, 7][..]);
    let bytes = |length| prop::collection::vec(any::<u8>(), length);
    let field = select(&[("a", "1"), ("content-length", "3"), ("cookie", "c"), ("A", "\n")][..]);
    let status = select(&["100", "200", "204"][..]);
    prop_oneof![
        6 => (id(), any::<bool>(), field.clone()).prop_map(|(id, end, it)| post(id, end, &[it])),
        3 => (id(), any::<bool>(), status)
            .prop_map(|(id, end, status)| headers(id, end, &[(":status", status)])),
        2 => (id(), field).prop_map(|(id, field)| headers(id, true, &[field])),
        6 => (id(), any::<bool>(), bytes(0..5)).prop_map(|(id, end, it)| data(id, end, &it)),
        1 => (id(), 0..9u32).prop_map(|(id, code)| reset(id, Code(code))),
        1 => (id(), bytes(4..5)).prop_map(|(id, it)| raw(frame::WINDOW_UPDATE, 0, id, &it)),
        1 => (1..7u8, bytes(4..5))
            .prop_map(|(name, it)| raw(frame::SETTINGS, 0, 0, &[&[0, name], &it[..]].concat())),
        1 => (0..11u8, any::<u8>(), 0..8u32, bytes(0..12))
            .prop_map(|(kind, flags, id, it)| raw(kind, flags, id, &it)),
    ]
}

/// All that a connection makes of the input, given in pieces of `step` bytes.
fn transcript(role: Role, frames: &[u8], step: usize) -> String {
    let mut connection = connection(role);
    let mut input = [&raw(frame::SETTINGS, 0, 0, b""), frames].concat();
    let mut keys = Vec::new();
    if role == Role::Server {
        input.splice(..0, PREFACE.iter().copied());
    } else {
        feed(&mut connection, &input[..frame::HEADER]).unwrap();
        keys.extend((0..4).map(|_| connection.open(&request(BodySize::Unknown), NOW)));
    }

    let result = input.chunks(step).try_for_each(|piece| connection.receive(piece, NOW));
    let mut text = format!("{result:?}");
    keys.extend(std::iter::from_fn(|| connection.accept()));
    for key in keys {
        let (mut request, mut response) = (Request::default(), Response::default());
        let head = connection.take_request(key, &mut request);
        let answer = connection.take_response(key, &mut response);
        let body = [(); 2].map(|()| connection.take_body(key, NOW));
        let trailers = lines(connection.trailers(key));
        text += &format!("{head:?}{request:?}{answer:?}{response:?}{body:?}{trailers}");
        connection.release(key);
    }
    assert_eq!((connection.open_streams(), connection.held_streams()), (0, 0));
    text + &format!("{:?}", output(&mut connection))
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn input_means_the_same_however_it_is_split(
        role in select(&[Role::Server, CLIENT][..]),
        frames in prop::collection::vec(any_frame(), 1..12),
        damage in prop::option::weighted(0.3, (any::<Index>(), any::<u8>())),
        step in 1..40usize,
    ) {
        let mut input = frames.concat();
        if let Some((at, byte)) = damage {
            *at.get_mut(&mut input) = byte;
        }
        prop_assert_eq!(transcript(role, &input, step), transcript(role, &input, usize::MAX));
    }

    #[test]
    fn an_accepted_request_is_the_same_request_in_http1(
        position in 0..5usize,
        name in "[a-c]{1,2}[A:\r\n -]?",
        suffix in "[a/:@?#\r\n\t\0 é]{0,3}",
    ) {
        let mut head = [POST, &[(&name, "v")]].concat();
        let value = format!("{}{suffix}", head[position].1);
        head[position].1 = &value;
        let mut server = server();
        feed(&mut server, &headers(1, true, &head)).unwrap();
        if let Some(key) = server.accept() {
            let (mut sent, mut read, mut wire) = (Request::default(), Request::default(), vec![]);
            server.take_request(key, &mut sent).unwrap();
            h1::write_request(&sent, &mut wire);
            let parsed = h1::HeadParser::default().request(&wire, HeadLimits::default(), &mut read);
            prop_assert_eq!(parsed.unwrap().unwrap().len, wire.len());
            prop_assert_eq!((read.method_name(), &read.target), (sent.method_name(), &sent.target));
            prop_assert_eq!(lines(&read.fields), lines(&sent.fields));
        }
    }
}
