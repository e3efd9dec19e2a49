//! Changes to Holdfast's nftables table, from the kernel's own notifications. Other tables' changes are passed over.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::netlink::{NETFILTER, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, bind, recv, socket_with};

use super::{Signal, Sink};
use crate::host::firewall::TABLE;
use crate::model::Subject;

/// Watches until it is dropped.
pub struct Ruleset {
    _alive: PipeWriter,
}

impl Ruleset {
    pub fn start(sink: Sink) -> Result<Self> {
        let socket = subscribe().context("cannot listen to nftables")?;
        let (ended, alive) = io::pipe()?;
        std::thread::Builder::new().name("watch-ruleset".into()).spawn(move || listen(&socket, &ended, &*sink))?;
        Ok(Self { _alive: alive })
    }
}

fn subscribe() -> rustix::io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, Some(NETFILTER))?;
    bind(&socket, &SocketAddrNetlink::new(0, 1 << (libc::NFNLGRP_NFTABLES - 1)))?;
    Ok(socket)
}

fn listen(socket: &OwnedFd, ended: &PipeReader, sink: &dyn Fn(Signal)) {
    // Every message about a table or its contents holds the table's name. A chance match only costs one look.
    let name = format!("{TABLE}\0");
    let mut buffer = vec![0; 32 << 10];
    loop {
        let mut waiting = [PollFd::new(socket, PollFlags::IN), PollFd::new(ended, PollFlags::IN)];
        if poll(&mut waiting, None).is_ok() && !waiting[1].revents().is_empty() {
            return;
        }
        let mut ours = false;
        loop {
            match recv(socket, &mut buffer[..], RecvFlags::empty()) {
                Ok((length, _)) => ours |= buffer[..length].windows(name.len()).any(|bytes| bytes == name.as_bytes()),
                Err(Errno::NOBUFS) => ours = true,
                Err(_) => break,
            }
        }
        if ours {
            sink(Signal::Changed(vec![Subject::Ruleset]));
        }
    }
}
