//! Loopback ports that stay ours from choosing to binding, and across a server's restart.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// Below the range from which the kernel gives ports to outgoing connections and to binds of port 0.
const RANGE: Range<u16> = 12_000..30_000;

/// A reserved TCP port on 127.0.0.1. Until something listens there, it refuses connections.
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number is the lock, which other runs of the suite respect too.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Port {
        (0..1000).find_map(|_| Port::try_reserve(fastrand::u16(RANGE)).ok()).expect("a free port")
    }

    fn try_reserve(number: u16) -> std::io::Result<Port> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let lock = UdpSocket::bind(address)?;
        // The probe never listens, so a copy in a child that is just being forked blocks no server.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Port { address, _lock: lock })
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        self.address.to_string()
    }
}

/// The number alone.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number().fmt(f)
    }
}
