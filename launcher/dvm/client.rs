//! Finding a set, and talking to it.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use prm::hosts::{Host, Slots};
use prm::plm::greeting;
use prm::plm::shell::Channel;
use prm::{Allocation, Origin};
use protocol::link;
use tokio::io::{AsyncReadExt, BufReader};

use super::{Description, Error, Opening, Reply, Request};
use crate::control::socket::{Address, Kind};

/// A set that takes longer to describe itself has been stopped, and does not count.
const PATIENCE: Duration = Duration::from_secs(3);

/// A visit to a set.
pub struct Client {
    pub address: Address,
    pub description: Description,
    stream: UnixStream,
}

impl Client {
    /// All of the user's sets on this machine.
    pub fn all() -> Vec<Self> {
        let visit = |address: Address| {
            let mut stream = address.connect()?;
            stream.set_read_timeout(Some(PATIENCE))?;
            link::send_blocking(&mut stream, &Opening::Visit)?;
            io::Result::Ok(Self {
                description: link::receive_blocking(&mut stream)?,
                address,
                stream,
            })
        };
        Address::find(Kind::Set).into_iter().flat_map(visit).collect()
    }

    /// The only one of this `allocation`, or the one with this `name` there.
    pub fn join(name: Option<&str>, allocation: Option<&str>) -> Result<Self, Error> {
        let mut sets = Self::all();
        sets.retain(|Self { description: it, .. }| {
            it.allocation.as_deref() == allocation && name.is_none_or(|name| name == it.name)
        });
        if sets.len() > 1 {
            return Err(Error::Several(sets.into_iter().map(|it| it.description.name).collect()));
        }
        sets.pop().ok_or(name.map_or(Error::None, |name| Error::NoneNamed(name.into())))
    }

    pub fn allocation(&self) -> Allocation {
        let Description { name, members, .. } = &self.description;
        let living = members.iter().filter(|it| it.slots > 0);
        let hosts = living.map(|it| Host { slots: Slots::Stated(it.slots), ..it.host.clone() });
        Allocation::of(hosts.collect(), Origin::Scheduler(format!("the persistent set {name}")))
    }

    pub fn send(&self, request: &Request) -> io::Result<()> {
        link::send_blocking(&mut &self.stream, request)
    }

    pub fn receive(&self, patience: Option<Duration>) -> io::Result<Reply> {
        self.stream.set_read_timeout(patience)?;
        link::receive_blocking(&mut &self.stream)
    }

    /// The link to a new daemon on a member.
    pub fn tunnel(&self, host: &Host) -> impl Future<Output = Result<Channel, String>> + use<> {
        let (address, member) = (
            self.address.clone(),
            self.description.members.iter().position(|it| it.host.name == host.name),
        );
        let open = async move {
            let mut stream = address.connect()?;
            link::send_blocking(
                &mut stream,
                &Opening::Tunnel(member.ok_or(io::ErrorKind::NotFound)?),
            )?;
            stream.set_nonblocking(true)?;
            let (reader, writer) = tokio::net::UnixStream::from_std(stream)?.into_split();
            let mut reader = BufReader::new(reader);
            reader.read_exact(&mut vec![0; greeting().len()]).await?;
            io::Result::Ok(Channel {
                reader: Box::new(reader),
                writer: Box::new(writer),
                last_words: None,
            })
        };
        async {
            open.await.map_err(|error| format!("the persistent set has no daemon there: {error}"))
        }
    }
}
