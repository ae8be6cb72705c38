//! Moves bytes between a socket's buffers and rustls.

use std::io::{self, BufRead, Write};
use std::task::{Context, Poll, ready};

use rustls::Connection;

use crate::conn::Fault;
use crate::http::Sink;
use crate::runtime::{Buffer, Socket};

pub(in crate::conn) struct Session {
    connection: Connection,
    /// Gathered until a flush, so that a head and its body share a record.
    pub(in crate::conn) plaintext: Buffer,
    /// How input ended; it is reported once all that came before has been read.
    end: Option<Result<(), Fault>>,
    has_closed: bool,
}

impl Session {
    pub(in crate::conn) fn new(mut connection: Connection) -> Self {
        // The socket's queue is what pushes back.
        connection.set_buffer_limit(None);
        Self { connection, plaintext: Buffer::default(), end: None, has_closed: false }
    }

    pub(in crate::conn) fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(in crate::conn) fn into_connection(self) -> Connection {
        self.connection
    }

    /// Whether the peer will send no more.
    pub(in crate::conn) fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    pub(in crate::conn) fn poll_fill(
        &mut self,
        input: &mut Buffer,
        socket: &mut Socket,
        cx: &mut Context<'_>,
    ) -> Poll<Result<bool, Fault>> {
        let before = input.len();
        while input.len() == before {
            if let Some(end) = self.end {
                return Poll::Ready(end.map(|()| false));
            }
            // Records with no data can still call for answers, which a peer must not pile up.
            if socket.queued() > MAX_QUEUED_WHILE_READING {
                ready!(socket.poll_queued_below(MAX_QUEUED_WHILE_READING, cx))?;
            }
            let received = ready!(socket.poll_receive(cx))?;
            let result = if received.is_empty() {
                Err(Fault::Closed)
            } else {
                self.decrypt(&received, input, socket)
            };
            if result.is_err() {
                self.end = Some(result);
            }
        }
        Poll::Ready(Ok(true))
    }

    /// Adds the plaintext in `received` to `input`, and queues whatever TLS has to answer.
    pub(in crate::conn) fn decrypt(
        &mut self,
        mut received: &[u8],
        input: &mut Buffer,
        socket: &mut Socket,
    ) -> Result<(), Fault> {
        let mut result = Ok(());
        while !received.is_empty() && self.end.is_none() && result.is_ok() {
            result = self.decrypt_some(&mut received, input);
        }
        self.queue_records(socket);
        result
    }

    pub(in crate::conn) fn send(&mut self, buffer: Buffer, socket: &mut Socket) {
        if self.plaintext.len() + buffer.len() < RECORD_SIZE {
            return self.plaintext.append(buffer);
        }
        self.seal(&buffer, socket);
    }

    #[inline]
    pub(in crate::conn) fn flush(&mut self, socket: &mut Socket) {
        if !self.plaintext.is_empty() {
            self.seal(&[], socket);
        }
    }

    pub(in crate::conn) fn close(&mut self, socket: &mut Socket) {
        if !std::mem::replace(&mut self.has_closed, true) {
            self.flush(socket);
            self.connection.send_close_notify();
            self.queue_records(socket);
        }
    }

    fn decrypt_some(&mut self, received: &mut &[u8], input: &mut Buffer) -> Result<(), Fault> {
        self.connection.read_tls(received).or(Err(Fault::Tls))?;
        let state = self.connection.process_new_packets();
        let mut reader = self.connection.reader();
        while let Ok(plaintext @ [_, ..]) = reader.fill_buf() {
            let len = plaintext.len();
            if input.room() < len {
                input.reserve(len + received.len());
            }
            input.put(plaintext);
            reader.consume(len);
        }
        if state?.peer_has_closed() {
            self.end = Some(Ok(()));
        }
        Ok(())
    }

    fn seal(&mut self, more: &[u8], socket: &mut Socket) {
        let gathered = std::mem::take(&mut self.plaintext);
        let pieces = [io::IoSlice::new(&gathered), io::IoSlice::new(more)];
        // With no buffer limit, rustls takes everything.
        let _ = self.connection.writer().write_vectored(&pieces);
        self.queue_records(socket);
    }

    fn queue_records(&mut self, socket: &mut Socket) {
        while self.connection.wants_write() {
            let _ = self.connection.write_tls(&mut Records(socket));
        }
    }
}

/// Copies records to the socket's queue, in as few buffers as will hold them.
struct Records<'a>(&'a mut Socket);

impl Write for Records<'_> {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[io::IoSlice::new(record)])
    }

    fn write_vectored(&mut self, records: &[io::IoSlice<'_>]) -> io::Result<usize> {
        let total: usize = records.iter().map(|record| record.len()).sum();
        let mut left = total;
        let mut buffer = Buffer::default();
        for record in records {
            if buffer.room() < record.len() {
                let next = Buffer::with_capacity(left.min(Buffer::SIZES[3]));
                self.0.send(std::mem::replace(&mut buffer, next));
            }
            buffer.put(record);
            left -= record.len();
        }
        self.0.send(buffer);
        Ok(total)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

const RECORD_SIZE: usize = 16 << 10;
/// Far more than back-pressure lets an exchange queue, so that duplex streams never wait on it.
const MAX_QUEUED_WHILE_READING: usize = 4 << 20;
