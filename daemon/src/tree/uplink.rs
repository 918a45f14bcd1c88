//! How a new daemon gets the link to its parent.

use std::io;

use pnet::pif::Interface;
use prm::plm::shell::Channel;

use super::callback::{Answer, Call, CallbackAddress, Caller};
use super::listen;
use super::ticket::Ticket;

pub enum Uplink {
    /// A remote shell started it, and its standard streams are the link.
    Given(Channel),
    /// A scheduler started it on the host of this name.
    Call(String, Box<Ticket>),
    /// A remote shell started it, but cannot carry the link. The daemon listens on a TCP port.
    Listen(pnet::LinkPolicy),
}

impl Uplink {
    pub(super) fn is_tcp(&self) -> bool {
        !matches!(self, Self::Given(_))
    }

    /// Where the head listens, if it does.
    pub(super) fn head(&self) -> Option<CallbackAddress> {
        if let Self::Call(_, ticket) = self { Some(ticket.callback.clone()) } else { None }
    }

    /// The head answers a first call with a place in the tree. If that parent cannot be reached, the
    /// head takes the daemon itself. An error that was overcome is returned too, for the log.
    ///
    /// `on_call` gets the calls of the daemons that the head sends here.
    pub(super) async fn open(
        self,
        interfaces: &[Interface],
        on_call: impl Fn(Call) + 'static,
    ) -> io::Result<(Channel, Option<io::Error>)> {
        let (name, ticket) = match self {
            Self::Given(channel) => return Ok((channel, None)),
            Self::Listen(policy) => return Ok((listen::accept(interfaces, &policy).await?, None)),
            Self::Call(name, ticket) => (name, ticket),
        };
        let callback =
            ticket.relays.then(|| CallbackAddress::open(interfaces, &ticket.policy, on_call));
        let (callback, error) =
            callback.transpose().map_or_else(|error| (None, Some(error)), |it| (it, None));
        let (id, parent) = match ticket.callback.call(&Caller::New(name, callback)).await? {
            (Answer::Go(id, parent), _) => (id, parent),
            (_, channel) => return Ok((channel, error)),
        };
        match parent.call(&Caller::Sent(id)).await {
            Ok((_, channel)) => Ok((channel, error)),
            Err(error) => Ok((ticket.callback.call(&Caller::Sent(id)).await?.1, Some(error))),
        }
    }
}
