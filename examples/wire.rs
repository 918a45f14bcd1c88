//! Wires a ring with no PMIx and no exchange of addresses: `prun --instant-on -H n1:2,n2:2 ./wire`

use std::error::Error;
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::FromRawFd;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn variable(name: &str) -> Result<String> {
    Ok(env::var(name)
        .map_err(|_| format!("{name} is not set: start this with prun --instant-on"))?)
}

/// Each line has a first rank, a count of ranks, their address and the first one's port.
fn endpoint(rank: u32) -> Result<SocketAddr> {
    for line in fs::read_to_string(variable("PRUN_ENDPOINTS")?)?.lines() {
        let [first, count, address, port] = Vec::from_iter(line.split(' '))[..] else { continue };
        let (first, count): (u32, u32) = (first.parse()?, count.parse()?);
        if (first..first + count).contains(&rank) {
            return Ok(
                (address.parse::<IpAddr>()?, port.parse::<u16>()? + (rank - first) as u16).into()
            );
        }
    }
    Err(format!("rank {rank} has no endpoint").into())
}

fn main() -> Result<()> {
    let (rank, size): (u32, u32) =
        (variable("PRUN_RANK")?.parse()?, variable("PRUN_SIZE")?.parse()?);
    #[allow(unsafe_code)]
    // SAFETY: prun opened this descriptor for us, and nothing else here uses it.
    let listener = unsafe { TcpListener::from_raw_fd(variable("PRUN_LISTEN_FD")?.parse()?) };
    // The next rank need not have started: its socket listens already.
    let mut next = TcpStream::connect(endpoint((rank + 1) % size)?)?;
    let (mut previous, _) = listener.accept()?;

    // Each rank adds one to the token, on its way from rank 0 back to rank 0.
    let mut token = [0; 4];
    if rank > 0 {
        previous.read_exact(&mut token)?;
    }
    next.write_all(&(u32::from_be_bytes(token) + 1).to_be_bytes())?;
    if rank == 0 {
        previous.read_exact(&mut token)?;
        println!("wired: ranks={}", u32::from_be_bytes(token));
    }
    Ok(())
}
