//! libgit2's process-wide settings, and its errors.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{CString, c_int};
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Context, Result, ensure};
use git2::{ConfigLevel, ErrorClass, Repository, RepositoryOpenFlags, opts};
use parking_lot::Mutex;

const CONNECT_TIMEOUT_MS: c_int = 15_000;
/// The timeout for any one read or write.
const STALL_TIMEOUT_MS: c_int = 30_000;

/// To be called before any thread is started.
///
/// git2 sets `SSL_CERT_FILE` and `SSL_CERT_DIR` on first use unless they are right already, and that is not safe
/// while another thread may be resolving a name.
pub fn prepare_environment() {
    // SAFETY: the process has one thread.
    unsafe { openssl_probe::init_openssl_env_vars() }
}

fn start() {
    static START: Once = Once::new();
    // SAFETY: these write libgit2's globals, and every use of a repository comes after this `Once`.
    START.call_once(|| unsafe {
        let settings = [
            opts::set_server_connect_timeout_in_milliseconds(CONNECT_TIMEOUT_MS),
            opts::set_server_timeout_in_milliseconds(STALL_TIMEOUT_MS),
            // The owner check guards against hooks and filters, and nothing here runs any. Root must read a user's repository.
            opts::set_verify_owner_validation(false),
            // An agent must do the same from a shell and from systemd.
            opts::set_search_path(ConfigLevel::Global, ""),
            opts::set_search_path(ConfigLevel::XDG, ""),
            opts::set_search_path(ConfigLevel::System, ""),
            opts::set_cache_max_size(4 << 20),
            opts::set_mwindow_size(4 << 20),
            opts::set_mwindow_mapped_limit(32 << 20),
            opts::set_mwindow_file_limit(128),
        ];
        for error in settings.into_iter().filter_map(Result::err) {
            tracing::warn!("cannot set up libgit2: {}", error.message());
        }
    });
}

/// Opens the repository at exactly this path, bare or not.
pub fn open(path: &Path) -> Result<Repository> {
    start();
    Ok(Repository::open_ext(path, RepositoryOpenFlags::NO_SEARCH, [""; 0])?)
}

/// Trusts the certificates in this file from now on, beside the system's.
pub fn trust(ca: &Path) -> Result<()> {
    static TRUSTED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let mut trusted = TRUSTED.lock();
    if !trusted.contains(ca) {
        // SAFETY: it adds to OpenSSL's certificate store, which has a lock of its own.
        unsafe { opts::set_ssl_cert_file(ca) }
            .with_context(|| format!("cannot read certificates from {}; it must be a PEM file", ca.display()))?;
        trusted.insert(ca.to_owned());
    }
    Ok(())
}

/// Runs `connect` while libgit2 takes `home` for the home directory, which is the only way to name its known hosts.
pub fn with_home<T>(home: &Path, connect: impl FnOnce() -> T) -> Result<T> {
    static HOME: Mutex<()> = Mutex::new(());
    let home = CString::new(home.as_os_str().as_encoded_bytes())?;
    let _held = HOME.lock();
    // SAFETY: the option takes one C string and copies it. Only opening an SSH connection reads it, under this lock.
    let code = unsafe { libgit2_sys::git_libgit2_opts(libgit2_sys::GIT_OPT_SET_HOMEDIR as c_int, home.as_ptr()) };
    ensure!(code == 0, "cannot give libgit2 the known hosts");
    Ok(connect())
}

/// The whole chain of an error, less libgit2's numeric codes.
pub fn cause(error: &anyhow::Error) -> String {
    let words = |cause: &(dyn std::error::Error + 'static)| match cause.downcast_ref::<git2::Error>() {
        Some(error) => unsupported_format(error.message()).unwrap_or(error.message().trim()).to_owned(),
        None => cause.to_string(),
    };
    error.chain().map(words).collect::<Vec<_>>().join(": ")
}

/// libgit2 names only the setting that it does not know.
fn unsupported_format(message: &str) -> Option<&'static str> {
    if message.contains("extensions.refstorage") {
        Some(
            "it keeps its refs in the reftable format, which Holdfast cannot use on a local path. Run `git refs \
             migrate --ref-format=files` in it, or reach it over SSH or HTTPS",
        )
    } else if message.contains("unknown object format") {
        Some("it names its objects by SHA-256, which Holdfast cannot read. Use a repository that uses SHA-1")
    } else {
        None
    }
}

/// Whether the error is about stored objects, and not about the network, the remote or a full disk.
pub fn is_damage(error: &anyhow::Error) -> bool {
    use ErrorClass::{Config, Indexer, Object, Odb, Tree, Zlib};
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<git2::Error>());
    causes.any(|error| matches!(error.class(), Odb | Zlib | Object | Tree | Indexer | Config))
}

/// A remote ref's name if it is UTF-8, where git2's own accessor would panic.
pub fn name_of<'a>(head: &'a git2::RemoteHead<'_>) -> Option<&'a str> {
    // SAFETY: a `RemoteHead` is one pointer to libgit2's struct, as `Remote::list` asserts and relies on, and the name
    // is a C string that lives as long as the head.
    unsafe {
        let raw = *std::ptr::from_ref(head).cast::<*const libgit2_sys::git_remote_head>();
        std::ffi::CStr::from_ptr((*raw).name).to_str().ok()
    }
}
