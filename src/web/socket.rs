//! The control socket's file, which only the user that holds the database can reach.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};

/// The size of `sun_path`, less its terminator.
const MAX_ADDRESS: usize = 107;

/// A path to a socket that fits in a socket address, however long the path of its directory is.
pub struct ShortPath {
    path: PathBuf,
    _directory: Option<File>,
}

impl ShortPath {
    pub fn to(socket: &Path) -> io::Result<Self> {
        match (socket.parent(), socket.file_name()) {
            (Some(directory), Some(name)) if socket.as_os_str().len() > MAX_ADDRESS => {
                let directory = File::open(directory)?;
                let path = Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name);
                Ok(Self { path, _directory: Some(directory) })
            }
            _ => Ok(Self { path: socket.to_owned(), _directory: None }),
        }
    }

    /// Good for as long as `self` lives.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// The control socket's name, for as long as it leads to this process. Dropping it removes the name.
pub(super) struct SocketFile {
    path: PathBuf,
    /// The device and inode of the file that was bound.
    bound: Option<(u64, u64)>,
}

impl SocketFile {
    pub fn bind(path: PathBuf) -> io::Result<(Self, UnixListener)> {
        let listener = bind(&path)?;
        Ok((Self { bound: identity(&path), path }, listener))
    }

    /// Gives a new listener if the file was deleted or replaced.
    pub fn bind_again(&mut self) -> io::Result<Option<UnixListener>> {
        if identity(&self.path) == self.bound {
            return Ok(None);
        }
        let listener = bind(&self.path)?;
        self.bound = identity(&self.path);
        Ok(Some(listener))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if identity(&self.path) == self.bound {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::symlink_metadata(path).ok().map(|found| (found.dev(), found.ino()))
}

/// Listens in place of whatever an earlier holder of the database left. A path that starts with NUL is an abstract
/// address, which has no file and is guarded by [`admits`] alone.
fn bind(socket: &Path) -> io::Result<UnixListener> {
    if let Some(name) = socket.as_os_str().as_encoded_bytes().strip_prefix(b"\0") {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        return listener.set_nonblocking(true).map(|()| listener);
    }
    match fs::remove_file(socket) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let listener = UnixListener::bind(ShortPath::to(socket)?.path())?;
    fs::set_permissions(socket, Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Root is let in too: it could take the database itself.
pub(super) fn admits(peer: u32) -> bool {
    peer == 0 || peer == rustix::process::geteuid().as_raw()
}
