//! The kernel's error numbers by name.

use std::fmt;

/// The names of 1, 2, 3 and so on, from `include/uapi/asm-generic/errno*.h`.
const NAMES: &str = "\
    EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT \
    ENOTBLK EBUSY EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG \
    ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY \
    ELOOP - ENOMSG EIDRM ECHRNG EL2NSYNC EL3HLT EL3RST ELNRNG EUNATCH ENOCSI EL2HLT EBADE \
    EBADR EXFULL ENOANO EBADRQC EBADSLT - EBFONT ENOSTR ENODATA ETIME ENOSR ENONET ENOPKG \
    EREMOTE ENOLINK EADV ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG EOVERFLOW ENOTUNIQ \
    EBADFD EREMCHG ELIBACC ELIBBAD ELIBSCN ELIBMAX ELIBEXEC EILSEQ ERESTART ESTRPIPE EUSERS \
    ENOTSOCK EDESTADDRREQ EMSGSIZE EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT \
    EOPNOTSUPP EPFNOSUPPORT EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH \
    ENETRESET ECONNABORTED ECONNRESET ENOBUFS EISCONN ENOTCONN ESHUTDOWN ETOOMANYREFS \
    ETIMEDOUT ECONNREFUSED EHOSTDOWN EHOSTUNREACH EALREADY EINPROGRESS ESTALE EUCLEAN ENOTNAM \
    ENAVAIL EISNAM EREMOTEIO EDQUOT ENOMEDIUM EMEDIUMTYPE ECANCELED ENOKEY EKEYEXPIRED \
    EKEYREVOKED EKEYREJECTED EOWNERDEAD ENOTRECOVERABLE ERFKILL EHWPOISON";

/// An error as the kernel prints it: a negative number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Errno(pub(crate) i32);

impl Errno {
    pub(crate) const EPERM: Self = Self(-1);
    pub(crate) const EINTR: Self = Self(-4);
    pub(crate) const EIO: Self = Self(-5);
    pub(crate) const ENXIO: Self = Self(-6);
    pub(crate) const EAGAIN: Self = Self(-11);
    pub(crate) const ENOMEM: Self = Self(-12);
    pub(crate) const EACCES: Self = Self(-13);
    pub(crate) const EFAULT: Self = Self(-14);
    pub(crate) const EBUSY: Self = Self(-16);
    pub(crate) const ENODEV: Self = Self(-19);
    pub(crate) const EINVAL: Self = Self(-22);
    pub(crate) const ENOSPC: Self = Self(-28);
    pub(crate) const ENOMSG: Self = Self(-42);
    pub(crate) const EBADR: Self = Self(-53);
    pub(crate) const ENOLINK: Self = Self(-67);
    pub(crate) const EOPNOTSUPP: Self = Self(-95);
    pub(crate) const ENETUNREACH: Self = Self(-101);
    pub(crate) const ETIMEDOUT: Self = Self(-110);
    pub(crate) const EREMOTEIO: Self = Self(-121);
    pub(crate) const ECANCELED: Self = Self(-125);
    pub(crate) const EPROBE_DEFER: Self = Self(-517);

    /// By its name, in either letter case.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        let known = (1..).zip(NAMES.split(' ')).filter(|&(_, known)| known != "-");
        known.filter(|(_, known)| known.eq_ignore_ascii_case(name)).map(|it| Self(-it.0)).next()
    }

    pub(crate) fn name(self) -> Option<&'static str> {
        match self.0.unsigned_abs() {
            // `include/linux/errno.h` has those that should never reach user space.
            512 => Some("ERESTARTSYS"),
            517 => Some("EPROBE_DEFER"),
            524 => Some("ENOTSUPP"),
            number => {
                NAMES.split(' ').nth(number.checked_sub(1)? as usize).filter(|&name| name != "-")
            }
        }
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => write!(f, "{name} ({})", self.0),
            None => write!(f, "error {}", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Errno;

    #[test]
    fn numbers_have_linuxs_names() {
        let names =
            [-1, -16, -110, -121, -133, -41, 0, i32::MIN].map(|number| Errno(number).name());
        let known = ["EPERM", "EBUSY", "ETIMEDOUT", "EREMOTEIO", "EHWPOISON"].map(Some);
        assert_eq!((&names[..5], &names[5..]), (&known[..], &[None; 3][..]));
    }
}
