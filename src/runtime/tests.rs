use std::future::poll_fn;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::*;
use crate::http::Sink;

/// Runs a test on a thread of its own for each set of kernel features.
fn on_both<F: Future<Output = ()> + 'static>(test: fn() -> F) {
    for features in [Features::Best, Features::Linux58] {
        let passed = std::thread::spawn(move || run(features, test())).join().unwrap();
        assert_eq!(passed, Some(()), "{features:?}");
    }
}

fn pair() -> (Socket, Socket) {
    let (a, b) = UnixStream::pair().unwrap();
    (Socket::adopt(a.into()), Socket::adopt(b.into()))
}

async fn receive(socket: &mut Socket) -> Buffer {
    poll_fn(|cx| socket.poll_receive(cx)).await.unwrap()
}

async fn next_turn() {
    sleep_until(now() + Duration::from_nanos(1)).await;
}

#[test]
fn bytes_arrive_whole_and_in_order_through_short_sends() {
    on_both(|| async {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mut listener = Listener::new(std::sync::Arc::new(listener.into()));
        let data: Vec<u8> = (0..8_000_000u32).map(|n| (n % 251) as u8).collect();
        let expected = data.clone();
        spawn(async move {
            let mut client = Socket::connect(address.into()).await.unwrap();
            for (index, piece) in data.chunks(70_001).enumerate() {
                let (short, long) = piece.split_at(index);
                client.write(|out| out.put(short));
                client.send(Buffer::copy_of(long));
            }
            poll_fn(|cx| client.poll_queued_below(1, cx)).await.unwrap();
        });
        let (mut server, _) = poll_fn(|cx| listener.poll_accept(cx)).await.unwrap().unwrap();
        let mut received = Vec::new();
        while let piece @ [_, ..] = &receive(&mut server).await[..] {
            received.extend_from_slice(piece);
        }
        assert!(received == expected);
    });
}

/// Relays `data` as a pump does, to a reader that takes a little at each turn. Gives what arrived,
/// and how much of it was spliced.
async fn relay(data: Vec<u8>, take_per_turn: usize) -> (Vec<u8>, usize) {
    let ((mut writer, mut source), (ours, mut reader)) = (pair(), UnixStream::pair().unwrap());
    let (mut sink, mut left) = (Socket::adopt(ours.into()), data.len());
    reader.set_nonblocking(true).unwrap();
    writer.send(Buffer::copy_of(&data));
    sink.write(|out| out.put(b"head"));
    let (mut arrived, mut spliced) = (Vec::new(), 0);
    while arrived.len() < data.len() + 4 {
        source.plan_splice(&sink, left as u64);
        let count = if left > 0 { source.splice(&mut sink, left as u64) } else { 0 };
        (left, spliced) = (left - count, spliced + count);
        if sink.queued() < Buffer::SIZES[0]
            && let Some(piece) = until(now(), receive(&mut source)).await
        {
            left -= piece.len();
            sink.send(piece);
        } else {
            next_turn().await;
        }
        let _ = (&mut reader).take(take_per_turn as u64).read_to_end(&mut arrived);
    }
    (arrived, spliced)
}

#[test]
fn spliced_bytes_follow_those_queued_however_little_room_the_reader_has() {
    on_both(|| async {
        let data: Vec<u8> = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();
        let can_splice = driver::with_driver(|driver| driver.ring.can_stream());
        for take_per_turn in [30_000, 4 << 20] {
            let (arrived, spliced) = relay(data.clone(), take_per_turn).await;
            assert!(arrived[..4] == *b"head" && arrived[4..] == data);
            assert_eq!(spliced > data.len() / 2, can_splice, "{spliced} were spliced");
        }
    });
}

#[test]
fn a_splice_to_a_dead_socket_leaves_nothing_for_the_next_one() {
    on_both(|| async {
        let ((mut writer, mut source), (mut sink, reader)) = (pair(), pair());
        drop(reader);
        writer.send(Buffer::copy_of(&[b'!'; 200_000]));
        source.plan_splice(&sink, 200_000);
        receive(&mut source).await;
        if source.splice(&mut sink, 190_000) > 0 {
            assert!(poll_fn(|cx| sink.poll_queued_below(1, cx)).await.is_err());
        }
        let (arrived, _) = relay(vec![0; 500_000], 4 << 20).await;
        assert!(!arrived.contains(&b'!'));
    });
}

#[test]
fn more_sockets_than_provided_buffers_are_read_in_one_turn() {
    on_both(|| async {
        let mut pairs: Vec<_> = (0..400).map(|_| pair()).collect();
        let at_rest = buffered_bytes();
        assert!(pairs.iter_mut().all(|(_, reader)| reader.watch()));
        next_turn().await;
        assert_eq!(buffered_bytes(), at_rest, "a waiting socket holds no buffer");
        for (index, (writer, _)) in pairs.iter_mut().enumerate() {
            writer.write(|out| out.put(&index.to_be_bytes()));
        }
        for (index, (_, reader)) in pairs.iter_mut().enumerate() {
            assert_eq!(receive(reader).await[..], index.to_be_bytes());
        }
    });
}

#[test]
fn dropping_a_socket_with_work_in_flight_closes_it_and_frees_its_buffers() {
    on_both(|| async {
        let at_rest = buffered_bytes();
        let (mut socket, mut peer) = pair();
        socket.watch();
        socket.send(Buffer::copy_of(&vec![1; 4 << 20]));
        next_turn().await;
        next_turn().await;
        drop(socket);
        while buffered_bytes() > at_rest {
            next_turn().await;
        }
        let mut received = 0;
        while let count @ 1.. = receive(&mut peer).await.len() {
            received += count;
        }
        assert!(received < 4 << 20);
    });
}

#[test]
fn bytes_wait_in_the_socket_when_the_future_that_asked_is_gone() {
    on_both(|| async {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let mut socket = Socket::adopt(ours.into());
        assert!(until(now(), receive(&mut socket)).await.is_none());
        theirs.write_all(b"kept").unwrap();
        while !socket.has_news() {
            next_turn().await;
        }
        assert_eq!(&receive(&mut socket).await[..], b"kept");
    });
}

#[test]
fn a_socket_of_small_messages_still_pushes_back_on_a_flood() {
    on_both(|| async {
        let (mut reader, mut writer) = pair();
        for _ in 0..10 {
            writer.write(|out| out.put(b"ping"));
            assert_eq!(&receive(&mut reader).await[..], b"ping");
        }
        let flood: Vec<u8> = (0..4_000_000u32).map(|n| (n % 251) as u8).collect();
        reader.watch();
        writer.send(Buffer::copy_of(&flood));
        for _ in 0..50 {
            next_turn().await;
        }
        assert!(writer.queued() > flood.len() - (1 << 20));
        let mut received = Vec::new();
        while received.len() < flood.len() {
            received.extend_from_slice(&receive(&mut reader).await);
        }
        assert!(received == flood);
    });
}

#[test]
fn a_listener_that_stops_strands_no_connection() {
    on_both(|| async {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mut listener = Listener::new(std::sync::Arc::new(listener.into()));
        let soon = now() + Duration::from_nanos(1);
        assert!(until(soon, poll_fn(|cx| listener.poll_accept(cx))).await.is_none());
        let clients = [(); 3].map(|()| std::net::TcpStream::connect(address).unwrap());
        listener.stop();
        let mut accepted = 0;
        while let Some(connection) = poll_fn(|cx| listener.poll_accept(cx)).await {
            accepted += usize::from(connection.is_ok());
        }
        assert_eq!(accepted, clients.len());
    });
}

#[test]
fn a_timer_keeps_only_its_last_deadline() {
    on_both(|| async {
        let mut timer = Timer::new();
        for (first, last) in [(1, 20), (3_600_000, 5)] {
            let [first, last] = [first, last].map(|ms| now() + Duration::from_millis(ms));
            let mut polls = 0;
            poll_fn(|cx| {
                polls += 1;
                let _ = timer.poll_until(first, cx);
                timer.poll_until(last, cx)
            })
            .await;
            assert_eq!(polls, 2);
        }
    });
}

#[test]
fn a_panic_ends_one_task_and_closes_its_socket() {
    on_both(|| async {
        let (doomed, mut watcher) = pair();
        spawn(async move {
            let _held = doomed;
            panic!("on purpose");
        });
        assert!(receive(&mut watcher).await.is_empty());
        assert_eq!(take_panics(), 1);
    });
}

#[test]
fn the_mailbox_wakes_a_sleeping_shard() {
    on_both(|| async {
        let (sender, mailbox) = mailbox(4).unwrap();
        let mut receiver = mailbox.open();
        std::thread::spawn(move || (0..500).for_each(|n| while sender.send(n).is_err() {}));
        for expected in 0..500 {
            assert_eq!(poll_fn(|cx| receiver.poll_receive(cx)).await, expected);
        }
    });
}

#[test]
fn a_backends_heavy_step_does_not_wait_behind_those_of_clients() {
    on_both(|| async {
        let done = std::rc::Rc::new(std::cell::Cell::new(0));
        for _ in 0..100 {
            let done = done.clone();
            spawn(async move {
                yield_to_others(Line::Clients).await;
                done.set(done.get() + 1);
            });
        }
        yield_to_others(Line::Clients).await;
        yield_to_others(Line::Backends).await;
        assert!(done.get() <= 2, "{} went first", done.get());
    });
}
