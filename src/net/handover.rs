//! What a worker leaves with the supervisor for the worker after it: sockets, and the settings in force.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};

static SUPERVISOR: OnceLock<Mutex<UnixStream>> = OnceLock::new();
static INHERITED: Mutex<BTreeMap<String, Parcel>> = Mutex::new(BTreeMap::new());

pub(crate) struct Parcel {
    pub(crate) text: String,
    pub(crate) socket: Option<OwnedFd>,
}

/// Replaces whatever the supervisor keeps under `name`.
pub(crate) fn keep(name: &str, text: &str, socket: Option<BorrowedFd<'_>>) {
    // This fails only when the supervisor is gone, and the worker then ends too.
    SUPERVISOR.get().iter().for_each(|stream| _ = send(&stream.lock(), name, text, socket));
}

/// What an earlier worker left under `name`.
pub(crate) fn take(name: &str) -> Option<Parcel> {
    INHERITED.lock().remove(name)
}

/// Connects a worker to its supervisor, and takes in parcels up to the one named `last`, whose text it gives.
pub(crate) fn inherit(last: &str) -> io::Result<(ParcelReader, String)> {
    let stream = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    _ = SUPERVISOR.set(Mutex::new(stream.try_clone()?));
    let mut reader = ParcelReader::new(stream);
    loop {
        match reader.receive()? {
            (name, parcel) if name == last => return Ok((reader, parcel.text)),
            (name, parcel) => _ = INHERITED.lock().insert(name, parcel),
        }
    }
}

/// A parcel is a line of JSON. Its socket travels with the line's first byte.
pub(crate) fn send(mut stream: &UnixStream, name: &str, text: &str, socket: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let line = serde_json::to_string(&(name, text, socket.is_some()))? + "\n";
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(socket.as_slice()));
    let sent = rustix::io::retry_on_intr(|| {
        rustix::net::sendmsg(stream, &[IoSlice::new(line.as_bytes())], &mut control, SendFlags::empty())
    })?;
    stream.write_all(line.as_bytes().get(sent..).unwrap_or_default())
}

pub(crate) struct ParcelReader {
    pub(crate) stream: UnixStream,
    bytes: Vec<u8>,
    sockets: VecDeque<OwnedFd>,
}

impl ParcelReader {
    pub(crate) fn new(stream: UnixStream) -> Self {
        Self { stream, bytes: Vec::new(), sockets: VecDeque::new() }
    }

    /// The next parcel and its name. A timeout or a signal in the middle of one loses nothing.
    pub(crate) fn receive(&mut self) -> io::Result<(String, Parcel)> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.bytes) {
                let (name, text, has_socket): (_, _, bool) =
                    serde_json::from_slice(self.bytes.drain(..=end).as_slice())?;
                return Ok((name, Parcel { text, socket: has_socket.then(|| self.sockets.pop_front()).flatten() }));
            }
            let (mut chunk, mut space) = ([0; 4096], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
            let (mut control, flags) = (RecvAncillaryBuffer::new(&mut space), RecvFlags::CMSG_CLOEXEC);
            match rustix::net::recvmsg(&self.stream, &mut [IoSliceMut::new(&mut chunk)], &mut control, flags)?.bytes {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => self.bytes.extend(chunk.iter().take(count)),
            }
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(sockets) = message {
                    self.sockets.extend(sockets);
                }
            }
        }
    }
}
