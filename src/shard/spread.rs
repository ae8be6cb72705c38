//! Evens out HTTP/2 connections. The kernel places them by hash, and a few heavy ones on one shard
//! would leave the other cores idle.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::connection::{Connection, Seat, Tally};
use super::http2;
use crate::conn::Parcel;
use crate::conn::proxy_header::Addresses;
use crate::metrics::Close;
use crate::proxy::{Client, Entrance};
use crate::runtime::{self, Mailbox, SendError, Sender, now, until};

/// Shared by all shards, and touched only when such a connection begins or ends.
pub(super) struct Spread {
    connections: Vec<AtomicU32>,
    doors: Vec<Sender<Box<Traveller>>>,
}

impl Spread {
    /// Also gives each shard's end of its door.
    pub(super) fn new(shards: usize) -> io::Result<(&'static Self, Vec<Mailbox<Box<Traveller>>>)> {
        let (doors, mailboxes) =
            (0..shards).map(|_| runtime::mailbox(DOOR_CAPACITY)).collect::<io::Result<_>>()?;
        let connections = (0..shards).map(|_| AtomicU32::new(0)).collect();
        Ok((Box::leak(Box::new(Self { connections, doors })), mailboxes))
    }

    /// Serves a connection that has just turned out to be HTTP/2, here or on an emptier shard.
    pub(super) async fn place(&'static self, mut connection: Connection) {
        let entrance = Rc::clone(&connection.client.entrance);
        let here = entrance.context.place.index;
        let share = self.take_share(here, !entrance.is_closing.get());
        if share.shard == here {
            return serve(connection, share);
        }
        let deadline = now().after(entrance.setting(|listener| listener.head_timeout.get()));
        let socket = connection.stream.socket_mut();
        if until(deadline, poll_fn(|cx| socket.poll_queued_below(1, cx))).await.is_none() {
            return connection.tally.end(Close::HeadTimeout);
        }
        let Connection { stream, client, tally } = connection;
        match stream.into_parcel() {
            Err(stream) => {
                serve(Connection { stream, client, tally }, self.take_share(here, false))
            }
            Ok(parcel) => {
                let Client { addresses, is_tls, server_name, .. } = client;
                let listener = entrance.setting(|listener| listener.name.clone());
                let (seat, home) = (tally.hand_over(), Some(here));
                let traveller = Traveller {
                    parcel,
                    listener,
                    addresses,
                    is_tls,
                    server_name,
                    seat,
                    share,
                    home,
                };
                if let Err(SendError::Full(mut refused) | SendError::Disconnected(mut refused)) =
                    self.doors[traveller.share.shard].send(Box::new(traveller))
                {
                    refused.share = self.take_share(here, false);
                    refused.arrive(entrance);
                }
            }
        }
    }

    /// Sends back a connection whose listener this shard has yet to hear of.
    pub(super) fn send_home(&'static self, mut traveller: Box<Traveller>) {
        if let Some(home) = traveller.home.take() {
            traveller.share = self.take_share(home, false);
            drop(self.doors[home].send(traveller));
        }
    }

    fn take_share(&'static self, here: usize, may_move: bool) -> Share {
        loop {
            let counts = self.connections.iter().map(|count| count.load(Ordering::Relaxed));
            let own = (self.connections[here].load(Ordering::Relaxed), here);
            let least = counts.zip(0..).min().unwrap_or(own);
            // Among many connections, a few more on one shard are not worth a move.
            let (count, shard) =
                if may_move && own.0 > least.0 + least.0 / 16 { least } else { own };
            let (counter, order) = (&self.connections[shard], Ordering::Relaxed);
            if counter.compare_exchange(count, count + 1, order, order).is_ok() {
                return Share { spread: self, shard };
            }
        }
    }
}

/// A connection between two shards.
pub(super) struct Traveller {
    parcel: Parcel,
    pub(super) listener: String,
    addresses: Addresses,
    is_tls: bool,
    server_name: Option<Box<str>>,
    seat: Option<Seat>,
    share: Share,
    home: Option<usize>,
}

impl Traveller {
    pub(super) fn arrive(self, entrance: Rc<Entrance>) {
        let Self { parcel, addresses, is_tls, server_name, seat, share, .. } = self;
        let tally = Tally::take_over(entrance.context, seat);
        let client = Client { entrance, addresses, is_tls, server_name };
        serve(Connection { stream: parcel.open(), client, tally }, share);
    }
}

/// Counts one connection against a shard.
struct Share {
    spread: &'static Spread,
    shard: usize,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.spread.connections[self.shard].fetch_sub(1, Ordering::Relaxed);
    }
}

fn serve(connection: Connection, share: Share) {
    runtime::spawn(async move {
        http2::serve(connection).await;
        drop(share);
    });
}

const DOOR_CAPACITY: usize = 256;
