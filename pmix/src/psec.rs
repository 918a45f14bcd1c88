//! Security: only the job's owner may join it.
//!
//! Any user can connect to a loopback port, and a client states its own uid. So the kernel is asked
//! who owns the other end, through `sock_diag(7)`.

use std::io;
use std::net::SocketAddrV4;
use std::os::fd::AsRawFd;

use bytes::{Buf, BufMut};
use nix::libc;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};
use nix::unistd::geteuid;

pub(crate) static FRAMEWORK: mca::Framework<()> = mca::Framework::new(
    "psec",
    "Who may join a job",
    &[&mca::Component::new("native", "The job's owner, as the kernel tells", ())],
)
.shared_with_libpmix(&["none", "munge", "dummy_handshake"]);

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_LENGTH: usize = 72;
const TCP_ESTABLISHED: u8 = 1;
/// Offsets in the reply. The inode follows the uid.
const TYPE_AT: usize = 4;
const STATE_AT: usize = 17;
const UID_AT: usize = 80;

/// Whether our own user holds the socket that connected from `client` to `server`.
pub fn is_own_user(client: SocketAddrV4, server: SocketAddrV4) -> io::Result<bool> {
    let netlink = socket(
        AddressFamily::Netlink,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkSockDiag,
    )?;
    send(netlink.as_raw_fd(), &request(client, server), MsgFlags::empty())?;
    let mut reply = [0; 256];
    let length = recv(netlink.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT)?;
    if length < UID_AT + 8 || (&reply[TYPE_AT..]).get_u16_ne() != SOCK_DIAG_BY_FAMILY {
        return Err(io::Error::other("the kernel does not tell who owns a TCP socket"));
    }
    let mut owner = &reply[UID_AT..];
    let (uid, inode) = (owner.get_u32_ne(), owner.get_u32_ne());
    // If the connection has gone, the kernel answers with any socket that listens on the client's
    // port. A socket that was closed has no inode, and claims to be root's.
    Ok(reply[STATE_AT] == TCP_ESTABLISHED && inode != 0 && uid == geteuid().as_raw())
}

/// An `nlmsghdr` and an `inet_diag_req_v2` that name one socket.
fn request(source: SocketAddrV4, destination: SocketAddrV4) -> Vec<u8> {
    let mut request = Vec::with_capacity(REQUEST_LENGTH);
    request.put_u32_ne(REQUEST_LENGTH as u32);
    request.put_u16_ne(SOCK_DIAG_BY_FAMILY);
    request.put_u16_ne(libc::NLM_F_REQUEST as u16);
    request.put_bytes(0, 8); // sequence number and sender
    request.put_slice(&[libc::AF_INET as u8, libc::IPPROTO_TCP as u8, 0, 0]);
    request.put_u32_ne(u32::MAX); // the kernel ignores this filter of states when it looks up one socket
    request.put_u16(source.port());
    request.put_u16(destination.port());
    for address in [source, destination] {
        request.put_slice(&address.ip().octets());
        request.put_bytes(0, 12);
    }
    request.put_u32_ne(0); // on any interface
    request.put_u64_ne(u64::MAX); // with any cookie
    request
}

#[cfg(test)]
mod tests {
    use std::net::{SocketAddr, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_socket_counts_as_ours_only_while_we_hold_it() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (Ok(SocketAddr::V4(client)), Ok(SocketAddr::V4(server))) =
            (stream.local_addr(), stream.peer_addr())
        else {
            panic!("not IPv4");
        };
        assert!(is_own_user(client, server).unwrap());
        drop(stream);
        assert!(!is_own_user(client, server).unwrap());
    }

    #[test]
    fn our_listener_on_the_clients_port_is_not_taken_for_the_client() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let Ok(SocketAddr::V4(client)) = listener.local_addr() else { panic!("not IPv4") };
        assert!(!is_own_user(client, SocketAddrV4::new(*client.ip(), 1)).unwrap());
    }
}
