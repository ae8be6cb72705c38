//! The instruments behind `bench/speed` and `bench/bad-days`. They use loopback only.

mod bare;
mod play;

use std::error::Error;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::process::ExitCode;
use std::time::Duration;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("benchkit: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[&str]) -> Result<(), Box<dyn Error>> {
    match *arguments {
        ["origin", count, body] => bare::origin::serve(&announce(count.parse()?)?, body.parse()?)?,
        ["relay", port, origin] => bare::relay::serve(&listen(port.parse()?)?, origin.parse()?)?,
        ["websocket", port, connections, seconds] => {
            let length = Duration::from_secs(seconds.parse()?);
            println!("{}", bare::websocket::converse(port.parse()?, connections.parse()?, length)?)
        }
        ["backends", count, seed] => {
            play::backends::serve(announce(count.parse()?)?, seed.parse()?)?
        }
        ["load", plan] => play::load::offer(&serde_json::from_str(plan)?)?,
        _ => return Err(USAGE.into()),
    }
    Ok(())
}

/// Listens on `count` free ports, and prints them as one line of JSON.
fn announce(count: usize) -> io::Result<Vec<TcpListener>> {
    let listeners = (0..count).map(|_| listen(0)).collect::<io::Result<Vec<_>>>()?;
    let ports = listeners.iter().map(|listener| Ok(listener.local_addr()?.port()));
    println!("{:?}", ports.collect::<io::Result<Vec<_>>>()?);
    Ok(listeners)
}

fn listen(port: u16) -> io::Result<TcpListener> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    rustix::net::listen(&listener, BACKLOG)?;
    // Accepted sockets inherit it.
    rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
    Ok(listener)
}

const BACKLOG: i32 = 4096;
const USAGE: &str = "usage:
  benchkit origin PORTS BODY_BYTES   answer HTTP/1.1 and HTTP/2 at almost no cost
  benchkit relay PORT ORIGIN_PORT    copy bytes unread: the floor for any proxy
  benchkit websocket PORT CONNECTIONS SECONDS
                                     exchange messages with the origin, and count them
  benchkit backends COUNT SEED       backends that obey JSON lines on standard input
  benchkit load PLAN_JSON            open-loop Poisson load, one line of output per request";
