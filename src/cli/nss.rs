//! Name lookups in the static binary.
//!
//! A static glibc that follows `/etc/nsswitch.conf` loads the host's NSS modules, which were built for the host's
//! shared glibc, and crashes in them. So it is held to the two sources that are built in: files and DNS.

use std::ffi::{c_char, c_int};

/// To be called before any thread starts.
#[allow(unsafe_code)]
pub fn use_built_in_sources() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
    }
    let files = [c"passwd", c"group", c"shadow", c"gshadow", c"initgroups", c"services", c"protocols", c"networks"];
    for (database, sources) in files.map(|database| (database, c"files")).into_iter().chain([(c"hosts", c"files dns")])
    {
        // SAFETY: glibc offers no safe way to this; both strings end in NUL and last as long as the process.
        unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
    }
}
