//! How streams and connections begin and end, and what ends them by force.

use std::time::Duration;

use super::*;

#[test]
fn streams_past_the_limit_are_refused_and_a_reset_makes_room_at_once() {
    let mut server = server();
    for number in 0..=STREAMS {
        feed(&mut server, &post(2 * number + 1, false, &[])).unwrap();
    }
    assert_eq!(output(&mut server), reset(17, Code::REFUSED_STREAM));
    assert_eq!(std::iter::from_fn(|| server.accept()).count(), STREAMS as usize);
    let crossing = data(17, true, b"sent before the refusal came");
    feed(&mut server, &[crossing, reset(1, Code::CANCEL), post(19, true, &[])].concat()).unwrap();
    assert!(server.accept().is_some());
}

#[test]
fn a_client_keeps_to_the_servers_limit() {
    assert_eq!(connection(CLIENT).room(), 0);
    let (mut client, mut settings) = (pair().0, Vec::new());
    frame::write_settings(&mut settings, &[(frame::MAX_CONCURRENT_STREAMS, 1)]);
    feed(&mut client, &settings).unwrap();
    let key = client.open(&request(BodySize::None), NOW);
    assert_eq!(client.room(), 0);
    feed(&mut client, &reset(1, Code::REFUSED_STREAM)).unwrap();
    assert_eq!((client.broken(key), client.room()), (Some(Broken::Unprocessed), 1));
}

#[test]
fn streams_above_a_go_away_are_unprocessed_and_the_rest_finish() {
    let (mut client, mut go_away) = (pair().0, Vec::new());
    let [first, second] = [(); 2].map(|()| client.open(&request(BodySize::None), NOW));
    frame::write_go_away(&mut go_away, 1, Code::NO_ERROR, "");
    feed(&mut client, &go_away).unwrap();
    assert_eq!([first, second].map(|key| client.broken(key)), [None, Some(Broken::Unprocessed)]);
    assert_eq!((client.room(), client.is_finished()), (0, false));
    feed(&mut client, &headers(1, true, &[(":status", "200")])).unwrap();
    assert!(client.is_finished());
}

#[test]
fn a_stream_that_crosses_the_shutdown_is_served() {
    let (mut client, mut server) = pair();
    server.announce_shutdown();
    let crossing = client.open(&request(BodySize::None), NOW);
    exchange(&mut client, &mut server);
    let key = server.accept().unwrap();
    assert_eq!((client.broken(crossing), client.room(), server.is_finished()), (None, 0, false));
    feed(&mut server, &post(3, true, &[])).unwrap();
    assert_eq!(output(&mut server), reset(3, Code::REFUSED_STREAM));
    server.send_response(key, &response(200, BodySize::None)).unwrap();
    assert!(server.is_finished());
}

#[test]
fn an_early_response_is_whole_although_a_reset_follows() {
    let (mut client, mut server) = pair();
    let asked = client.open(&request(BodySize::Unknown), NOW);
    exchange(&mut client, &mut server);
    let key = server.accept().unwrap();
    server.send_response(key, &response(413, BodySize::Unknown)).unwrap();
    server.send_data(key, b"enough").unwrap();
    server.send_end(key, None).unwrap();
    server.release(key);
    exchange(&mut client, &mut server);
    assert_eq!(client.send_data(asked, b"more"), Err(Broken::Reset(Code::NO_ERROR)));
    assert_eq!(client.take_response(asked, &mut Response::default()), Ok(true));
    assert_eq!(client.take_body(asked, NOW), Ok(Received::Data(b"enough".to_vec())));
    assert_eq!(client.take_body(asked, NOW), Ok(Received::End));
}

#[test]
fn a_body_cut_short_gives_what_came_and_then_the_error() {
    let (mut client, mut server) = pair();
    let (asked, key) = download(&mut client, &mut server);
    server.send_data(key, b"part").unwrap();
    server.release(key);
    exchange(&mut client, &mut server);
    assert_eq!(client.take_body(asked, NOW), Ok(Received::Data(b"part".to_vec())));
    assert_eq!(client.take_body(asked, NOW), Err(Broken::Reset(Code::INTERNAL_ERROR)));
}

#[test]
fn violations_end_the_connection_with_their_code() {
    let overflow = raw(frame::WINDOW_UPDATE, 0, 0, &frame::MAX_ID.to_be_bytes());
    let unfinished = raw(frame::HEADERS, 0, 1, b"");
    for (bytes, code) in [
        (data(1, false, b"idle"), Code::PROTOCOL_ERROR),
        (post(2, true, &[]), Code::PROTOCOL_ERROR),
        ([post(5, true, &[]), post(3, true, &[])].concat(), Code::PROTOCOL_ERROR),
        ([unfinished, raw(frame::PING, 0, 0, &[0; 8])].concat(), Code::PROTOCOL_ERROR),
        (raw(frame::PUSH_PROMISE, END_HEADERS, 1, &[0; 4]), Code::PROTOCOL_ERROR),
        (raw(frame::HEADERS, END_HEADERS | frame::PADDED, 1, &[1]), Code::PROTOCOL_ERROR),
        (raw(frame::PING, 0, 0, &[0; 7]), Code::FRAME_SIZE_ERROR),
        (data(1, false, &[0; 16_385]), Code::FRAME_SIZE_ERROR),
        (raw(frame::HEADERS, END_HEADERS, 1, &[0x80]), Code::COMPRESSION_ERROR),
        (overflow, Code::FLOW_CONTROL_ERROR),
    ] {
        let mut server = server();
        assert_eq!(feed(&mut server, &bytes).unwrap_err().code, code);
        let output = output(&mut server);
        assert!(matches!(frames(&output)[..], [Frame::GoAway { code: sent, .. }] if sent == code));
        assert!(server.is_finished() && server.accept().is_none());
    }
}

#[test]
fn every_kind_of_flood_is_cut_off() {
    let zero_update = |id| raw(frame::WINDOW_UPDATE, 0, id, &[0; 4]);
    let block_of = |id, fragment: &[u8]| match id {
        3 => raw(frame::HEADERS, 0, 3, b""),
        _ => raw(frame::CONTINUATION, 0, 3, fragment),
    };
    let bomb = [&b"\x40\x01a\x7f\x81\x1e"[..], &[b'v'; 3968], &[0xbe; 100]].concat();
    let floods: [&dyn Fn(u32) -> Vec<u8>; 11] = [
        &|_| raw(frame::PING, 0, 0, &[0; 8]),
        &|_| raw(frame::SETTINGS, 0, 0, b""),
        &|_| raw(frame::PRIORITY, 0, 1, &[0; 5]),
        &|_| raw(frame::WINDOW_UPDATE, 0, 0, &[0, 0, 0, 1]),
        &|_| data(1, false, b""),
        &|id| [post(id, true, &[]), reset(id, Code::CANCEL)].concat(),
        &|id| [post(id, true, &[]), zero_update(id)].concat(),
        &|id| post(id, true, &[("Upper", "1")]),
        &|id| block_of(id, b""),
        &|id| block_of(id, &[0; 1000]),
        &|id| raw(frame::HEADERS, END_HEADERS, id, &bomb),
    ];
    for (number, flood) in floods.iter().enumerate() {
        let mut server = server();
        feed(&mut server, &post(1, false, &[])).unwrap();
        let violation = (1..5000).find_map(|n| feed(&mut server, &flood(2 * n + 1)).err());
        assert_eq!(violation.map(|it| it.code), Some(Code::ENHANCE_YOUR_CALM), "flood {number}");
    }
}

#[test]
fn resets_provoked_by_large_trailers_are_a_flood_too() {
    let (mut server, trailers) = (server(), block(&[("a", ""); 257]));
    let violation = (0..5000).map(|n| 2 * n + 1).find_map(|id| {
        let too_many = raw(frame::HEADERS, END_HEADERS | END_STREAM, id, &trailers);
        let fed = feed(&mut server, &[post(id, false, &[]), too_many].concat());
        assert_eq!(server.accept(), None);
        fed.err()
    });
    assert_eq!(violation.map(|it| it.code), Some(Code::ENHANCE_YOUR_CALM));
}

#[test]
fn pings_in_step_with_traffic_or_time_are_no_flood() {
    let (mut client, mut server) = pair();
    let (_, key) = download(&mut client, &mut server);
    let ping = raw(frame::PING, 0, 0, &[0; 8]);
    for _ in 0..5000 {
        server.send_data(key, b"message").unwrap();
        assert_eq!(feed(&mut server, &ping), Ok(()));
    }
    for tick in 0..5000 {
        assert!(server.receive(&ping, NOW + tick * Duration::from_millis(10)).is_ok());
    }
}

#[test]
fn an_http1_peer_is_noticed_at_once() {
    assert!(feed(&mut connection(Role::Server), b"GET ").is_err());
    assert!(feed(&mut connection(CLIENT), b"HTTP/").is_err());
}
