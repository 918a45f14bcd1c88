//! Lets a daemon's guard see that a link has closed, although only the worker has the link open.
//!
//! The two processes share an epoll instance from before the fork. The worker adds its links to it,
//! and the guard waits on it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::libc::{self, EPOLL_CTL_ADD, EPOLLONESHOT, EPOLLRDHUP, epoll_event};

static EPOLL: OnceLock<OwnedFd> = OnceLock::new();

/// Returns a descriptor that becomes readable when a watched link closes.
pub(crate) fn create() -> nix::Result<BorrowedFd<'static>> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    let epoll =
        unsafe { OwnedFd::from_raw_fd(Errno::result(libc::epoll_create1(libc::EPOLL_CLOEXEC))?) };
    Ok(EPOLL.get_or_init(|| epoll).as_fd())
}

/// When the other end closes this pipe or socket, the guard checks that the worker still responds.
/// It does nothing unless [`crate::GuardOptions::watches_links`] was set.
pub fn watch_link(link: impl AsFd) {
    let Some(epoll) = EPOLL.get() else { return };
    let mut event = epoll_event { events: (EPOLLRDHUP | EPOLLONESHOT) as u32, u64: 0 };
    let link = link.as_fd().as_raw_fd();
    // SAFETY: the call only reads the event.
    unsafe { libc::epoll_ctl(epoll.as_raw_fd(), EPOLL_CTL_ADD, link, &raw mut event) };
}

/// Takes one event, and tells whether there was any. Each link gives one event at most.
pub(crate) fn take_closed(epoll: BorrowedFd<'_>) -> bool {
    let mut event = epoll_event { events: 0, u64: 0 };
    // SAFETY: the call writes one event at most.
    unsafe { libc::epoll_wait(epoll.as_raw_fd(), &raw mut event, 1, 0) == 1 }
}
