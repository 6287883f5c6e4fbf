//! What the process was started with, which safe Rust cannot see.

#![expect(unsafe_code, reason = "the standard library has no call for these")]

use std::mem::MaybeUninit;

/// Whether SIGHUP is ignored, as under `nohup`.
pub fn ignores_hangups() -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills in `action`, which is valid as zeros too.
    unsafe {
        libc::sigaction(libc::SIGHUP, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Allows as many open files as the system does. The usual 1,024 are too few for many pipelines.
pub fn raise_file_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the calls only read and write `limit`. If either fails, the limit stays as it is.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
        }
    }
}

/// Runs before `main`. By then Rust has put a working `/dev/null` in the place of a closed standard
/// stream, which would take every record and could not be told from `>/dev/null`.
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = keep_closed_streams_unusable;

/// Fills each gap with a descriptor that is open the wrong way round.
extern "C" fn keep_closed_streams_unusable() {
    for (stream, mode) in [(0, libc::O_WRONLY), (1, libc::O_RDONLY), (2, libc::O_RDONLY)] {
        // SAFETY: neither call touches memory but the literal. `open` takes the lowest free number.
        unsafe {
            if libc::fcntl(stream, libc::F_GETFD) == -1 {
                libc::open(c"/dev/null".as_ptr(), mode);
            }
        }
    }
}
