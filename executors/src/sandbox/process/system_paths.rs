//! The host's paths that a confined command may read.

use std::path::Path;

/// `/etc` is named by the file, since root owns the secrets in it, and `/usr` by the folder, since
/// containers keep their application in `/usr/src`. `/proc` would show other processes.
#[rustfmt::skip]
pub(crate) const SYSTEM: &[&str] = &[
    "/bin", "/sbin", "/lib", "/lib64", "/nix/store",
    "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/include", "/usr/share",
    "/usr/local/bin", "/usr/local/lib", "/usr/local/lib64", "/usr/local/libexec",
    "/usr/local/include",
    "/etc/ld.so.cache", "/etc/localtime", "/dev/zero", "/dev/random", "/dev/urandom",
];

/// What finding a host and checking its certificate take.
#[rustfmt::skip]
pub(crate) const ONLINE: &[&str] = &[
    "/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/ssl/certs", "/etc/ssl/cert.pem",
    "/etc/ssl/openssl.cnf", "/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/ca-certificates",
];

/// Whether only a command's own process can open `path`, and so must add the rule for it.
pub(crate) fn is_own(path: &Path) -> bool {
    path.starts_with("/proc/self")
}
