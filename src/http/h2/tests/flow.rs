//! Flow control and the bounds on memory.

use std::sync::{Arc, mpsc};
use std::task::Wake;

use super::super::connection::RESPONSE_WINDOW;
use super::super::window::LARGEST_WINDOW;
use super::*;

fn taken(connection: &mut Connection, key: Key) -> usize {
    match connection.take_body(key, NOW).unwrap() {
        Received::Data(data) => data.len(),
        Received::End | Received::Nothing => 0,
    }
}

fn initial_window(size: u32) -> Vec<u8> {
    let mut out = Vec::new();
    frame::write_settings(&mut out, &[(frame::INITIAL_WINDOW_SIZE, size)]);
    out
}

#[test]
fn stalled_streams_hold_one_window_each_and_starve_nobody() {
    let (mut client, mut server) = pair();
    let streams: Vec<_> = (0..STREAMS).map(|_| download(&mut client, &mut server)).collect();
    let (chunk, mut read) = (vec![7; 100_000], 0);
    for _ in 0..50 {
        for &(_, key) in &streams {
            server.send_data(key, &chunk).unwrap();
            exchange(&mut client, &mut server);
        }
        read += taken(&mut client, streams[7].0);
    }
    assert!(read > 49 * chunk.len(), "{read}");
    assert_eq!(taken(&mut client, streams[0].0), RESPONSE_WINDOW as usize);
}

#[test]
fn a_window_grows_only_for_a_reader_that_keeps_up() {
    for (keeps_up, expected) in [(false, RESPONSE_WINDOW), (true, LARGEST_WINDOW)] {
        let (mut client, mut server) = pair();
        let (asked, answered) = download(&mut client, &mut server);
        let (chunk, mut most) = (vec![7; 100_000], 0);
        for _ in 0..6 {
            while server.send_data(answered, &chunk).unwrap() + server.output_len() > 0 {
                exchange(&mut client, &mut server);
            }
            most = most.max(taken(&mut client, asked));
            if keeps_up {
                assert_eq!(client.take_body(asked, NOW), Ok(Received::Nothing));
            }
            exchange(&mut client, &mut server);
        }
        assert_eq!(most, expected as usize);
    }
}

#[test]
fn overrunning_a_window_resets_the_stream() {
    let mut server = server();
    let overrun = data(1, false, &[0; 16_384]).repeat(4);
    feed(&mut server, &[post(1, false, &[]), overrun].concat()).unwrap();
    assert_eq!(output(&mut server), reset(1, Code::FLOW_CONTROL_ERROR));
}

#[test]
fn padding_is_paid_back() {
    let mut server = server();
    feed(&mut server, &post(1, false, &[])).unwrap();
    feed(&mut server, &raw(frame::DATA, frame::PADDED, 1, &[255; 256]).repeat(600)).unwrap();
    let output = output(&mut server);
    assert!(matches!(frames(&output)[..], [Frame::WindowUpdate { id: 1, .. }, ..]));
    assert_eq!(server.open_streams(), 1);
}

#[test]
fn settings_move_the_windows_of_open_streams_even_below_zero() {
    let (mut client, mut server) = pair();
    let (_, key) = download(&mut client, &mut server);
    assert_eq!(server.send_data(key, &[0; 10]), Ok(10));
    feed(&mut server, &initial_window(4)).unwrap();
    assert_eq!(server.send_data(key, &[0; 10]), Ok(0));
    feed(&mut server, &raw(frame::WINDOW_UPDATE, 0, 1, &9u32.to_be_bytes())).unwrap();
    assert_eq!(server.send_data(key, &[0; 10]), Ok(3));
}

#[test]
fn unsent_output_stops_downloads_but_not_short_messages() {
    let (mut client, mut server) = pair();
    let [(_, large), (_, short)] = [(); 2].map(|()| download(&mut client, &mut server));
    feed(&mut server, &initial_window(1 << 30)).unwrap();
    let chunk = vec![0; 1 << 20];
    assert!(server.send_data(large, &chunk).unwrap() < 300_000);
    server.take_output();
    assert_eq!(server.send_data(large, &chunk), Ok(0));
    assert_eq!(server.send_data(short, b"ping"), Ok(4));
    server.set_backlog(0);
    assert!(server.send_data(large, &chunk).unwrap() > 100_000);
}

#[test]
fn blocked_streams_take_turns_at_the_head_of_the_queue() {
    let (mut client, mut server) = pair();
    let keys = [(); 3].map(|()| download(&mut client, &mut server).1);
    feed(&mut server, &initial_window(1 << 30)).unwrap();
    let (sender, woken) = mpsc::channel();
    for key in keys {
        *server.waker(key) = Some(Arc::new(Reporter(key, sender.clone())).into());
        sender.send(key).unwrap();
    }
    let (chunk, mut served) = (vec![0; 1 << 20], Vec::new());
    for _ in keys {
        served.extend(woken.try_iter().filter(|&key| server.send_data(key, &chunk) != Ok(0)));
        output(&mut server);
    }
    assert_eq!(served, keys);
}

struct Reporter(Key, mpsc::Sender<Key>);

impl Wake for Reporter {
    fn wake(self: Arc<Self>) {
        self.1.send(self.0).unwrap();
    }
}
