//! Ports that no other test will pick, in this process or another.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::Mutex;

/// Below the ephemeral range, so that no outgoing connection takes the port of a server that is restarting.
const POOL: Range<u16> = 12_000..23_000;
const BLOCK: u16 = 50;

/// A process owns a block of TCP ports for as long as it holds the first one's UDP twin.
static CLAIMS: Mutex<(Vec<UdpSocket>, Range<u16>)> = Mutex::new((Vec::new(), 0..0));

pub fn free_port() -> u16 {
    let (claims, unused) = &mut *CLAIMS.lock().unwrap();
    for _ in POOL {
        if let Some(port) = unused.find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok()) {
            return port;
        }
        let first = fastrand::u16(POOL) / BLOCK * BLOCK;
        if let Ok(claim) = UdpSocket::bind((Ipv4Addr::LOCALHOST, first)) {
            claims.push(claim);
            *unused = first..first + BLOCK;
        }
    }
    panic!("no free port in {POOL:?}");
}
