//! The floor: joins each client to a connection of its own to the origin, and never looks at the bytes.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::rc::Rc;

use super::ring::{Completion, Ring};

pub fn serve(listener: &TcpListener, origin: u16) -> io::Result<()> {
    let mut ring = Ring::new()?;
    // Reused, so that a new connection does not pay for fresh pages.
    let mut spare_buffers = Vec::new();
    ring.watch(listener, Step::Accept)?;
    loop {
        let Completion { token, mut buffer, ended } = ring.wait()?;
        match token {
            Step::Accept => {
                let client = Rc::new(listener.accept()?.0);
                let backend = Rc::new(TcpStream::connect((Ipv4Addr::LOCALHOST, origin))?);
                backend.set_nodelay(true)?;
                for (from, to) in [(&client, &backend), (&backend, &client)] {
                    let buffer =
                        spare_buffers.pop().unwrap_or_else(|| Vec::with_capacity(BUFFER_BYTES));
                    ring.receive(
                        from,
                        buffer,
                        Step::Receive(Flow { from: from.clone(), to: to.clone() }),
                    )?;
                }
                ring.watch(listener, Step::Accept)?;
            }
            Step::Receive(flow) | Step::Send(flow) if ended => {
                // Ends the opposite flow too. It fails only where that one has ended already.
                let _ = flow.to.shutdown(Shutdown::Both);
                buffer.clear();
                spare_buffers.push(buffer);
            }
            Step::Receive(flow) => ring.send(&flow.to.clone(), buffer, Step::Send(flow))?,
            Step::Send(flow) => {
                buffer.clear();
                ring.receive(&flow.from.clone(), buffer, Step::Receive(flow))?;
            }
        }
    }
}

enum Step {
    Accept,
    Receive(Flow),
    Send(Flow),
}

/// One direction of a pair of sockets. They close when both directions have ended.
struct Flow {
    from: Rc<TcpStream>,
    to: Rc<TcpStream>,
}

const BUFFER_BYTES: usize = 256 * 1024;
