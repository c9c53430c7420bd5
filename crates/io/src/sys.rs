//! Thin wrappers of the system calls that the standard library lacks.

use std::ffi::CStr;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::{self, NonNull};
use std::time::Duration;

/// A shared mapping of a socket's ring, a BPF array or a memory file.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

pub(crate) enum Buffer {
    Receive,
    Send,
}

/// A structure for the kernel to fill.
///
/// # Safety
/// Every bit pattern must be a valid value.
pub(crate) unsafe trait Plain: Sized {
    fn zeroed() -> Self {
        // SAFETY: the trait's promise includes the pattern of all zeros.
        unsafe { std::mem::zeroed() }
    }
}

// SAFETY: an integer.
unsafe impl Plain for u32 {}
// SAFETY: only integers.
unsafe impl Plain for libc::tpacket_stats {}
// SAFETY: only integers.
unsafe impl Plain for libc::xdp_statistics {}
// SAFETY: only integers.
unsafe impl Plain for libc::xdp_mmap_offsets {}
// SAFETY: only integers.
unsafe impl Plain for libc::xdp_umem_reg {}
// SAFETY: only integers and raw pointers.
unsafe impl Plain for libc::mmsghdr {}
// SAFETY: only integers and raw pointers.
unsafe impl Plain for libc::iovec {}
// SAFETY: only integers and raw pointers.
unsafe impl Plain for libc::ifreq {}

pub(crate) fn socket(domain: i32, kind: i32, protocol: i32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and nobody else owns the descriptor that it returns.
    unsafe {
        let fd = check(libc::socket(domain, kind | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK, protocol))?;
        Ok(OwnedFd::from_raw_fd(fd))
    }
}

pub(crate) fn event_fd() -> io::Result<OwnedFd> {
    // SAFETY: as in `socket`.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?)) }
}

pub(crate) fn memory_file(name: &CStr) -> io::Result<OwnedFd> {
    // SAFETY: the name ends in a zero, and nobody else owns the descriptor that the call returns.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC))?)) }
}

/// Takes a file's room now, since a mapping that finds none later kills the process.
pub(crate) fn reserve(fd: BorrowedFd<'_>, bytes: usize) -> io::Result<()> {
    // SAFETY: the call takes only numbers.
    check(unsafe { libc::fallocate(fd.as_raw_fd(), 0, 0, bytes as i64) }).map(drop)
}

/// The clock of `bpf_ktime_get_coarse_ns`. It moves once a kernel tick, and is much quicker to read than others.
#[inline]
pub(crate) fn coarse_clock_ns() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

pub(crate) fn ignore_signal(signal: i32) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

pub(crate) fn bind<T>(fd: BorrowedFd<'_>, address: &T) -> io::Result<()> {
    // SAFETY: the kernel only reads the address, and no further than its size.
    check(unsafe { libc::bind(fd.as_raw_fd(), ptr::from_ref(address).cast(), size_of::<T>() as u32) })
        .map(drop)
}

pub(crate) fn bind_ip(fd: BorrowedFd<'_>, address: SocketAddr) -> io::Result<()> {
    match address {
        SocketAddr::V4(v4) => {
            let sin_addr = libc::in_addr { s_addr: v4.ip().to_bits().to_be() };
            let (sin_family, sin_port) = (libc::AF_INET as u16, v4.port().to_be());
            bind(fd, &libc::sockaddr_in { sin_family, sin_port, sin_addr, sin_zero: [0; 8] })
        }
        SocketAddr::V6(v6) => {
            let sin6_addr = libc::in6_addr { s6_addr: v6.ip().octets() };
            let (sin6_family, sin6_port) = (libc::AF_INET6 as u16, v6.port().to_be());
            bind(
                fd,
                &libc::sockaddr_in6 { sin6_family, sin6_port, sin6_addr, sin6_flowinfo: 0, sin6_scope_id: 0 },
            )
        }
    }
}

pub(crate) fn set_option<T>(fd: BorrowedFd<'_>, level: i32, name: i32, value: &T) -> io::Result<()> {
    let (value, len) = (ptr::from_ref(value).cast(), size_of::<T>() as u32);
    // SAFETY: the kernel only reads the value, and no further than its size.
    check(unsafe { libc::setsockopt(fd.as_raw_fd(), level, name, value, len) }).map(drop)
}

pub(crate) fn option<T: Plain>(fd: BorrowedFd<'_>, level: i32, name: i32) -> io::Result<T> {
    let (mut value, mut len) = (T::zeroed(), size_of::<T>() as u32);
    // SAFETY: the kernel writes at most `len` bytes, and any bytes make a valid `T`.
    check(unsafe { libc::getsockopt(fd.as_raw_fd(), level, name, (&raw mut value).cast(), &mut len) })?;
    Ok(value)
}

/// Without privileges, the system's limit caps the size.
pub(crate) fn grow_buffer(fd: BorrowedFd<'_>, buffer: Buffer, bytes: i32) -> io::Result<()> {
    let (forced, capped) = match buffer {
        Buffer::Receive => (libc::SO_RCVBUFFORCE, libc::SO_RCVBUF),
        Buffer::Send => (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF),
    };
    set_option(fd, libc::SOL_SOCKET, forced, &bytes)
        .or_else(|_| set_option(fd, libc::SOL_SOCKET, capped, &bytes))
}

/// Sets a classic BPF program that decides which packets the socket gets.
pub(crate) fn set_filter(fd: BorrowedFd<'_>, program: &[libc::sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    set_option(fd, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &program)
}

pub(crate) fn refuse_packets(fd: BorrowedFd<'_>) -> io::Result<()> {
    set_filter(fd, &[libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: 0 }])
}

pub(crate) fn readable(fd: RawFd) -> libc::pollfd {
    libc::pollfd { fd, events: libc::POLLIN, revents: 0 }
}

/// A signal ends the wait early, like any other event. Callers look again in either case.
pub(crate) fn poll(fds: &mut [libc::pollfd], timeout: Option<Duration>) {
    let timeout = timeout.map(|timeout| libc::timespec {
        tv_sec: timeout.as_secs().min(i32::MAX as u64) as _,
        tv_nsec: timeout.subsec_nanos().into(),
    });
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the pointers are null or valid for the call, and the count is the slice's.
    unsafe { libc::ppoll(fds.as_mut_ptr(), fds.len() as _, timeout, ptr::null()) };
}

/// By default the kernel may add 50 µs to each of a thread's sleeps.
pub(crate) fn sharpen_timers() {
    const SLACK_NS: libc::c_ulong = 1000;
    // SAFETY: the call takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, SLACK_NS) };
}

/// Keeps the calling thread on one CPU.
pub fn pin(cpu: usize) -> io::Result<()> {
    let mut set = rustix::thread::CpuSet::new();
    set.set(cpu);
    Ok(rustix::thread::sched_setaffinity(None, &set)?)
}

pub(crate) fn receive_nothing(fd: BorrowedFd<'_>) {
    // SAFETY: the buffer is empty.
    unsafe { libc::recv(fd.as_raw_fd(), ptr::null_mut(), 0, libc::MSG_DONTWAIT) };
}

pub(crate) fn send_nothing(fd: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the buffer is empty.
    check(unsafe { libc::send(fd.as_raw_fd(), ptr::null(), 0, libc::MSG_DONTWAIT) } as i32).map(drop)
}

/// Sends the first packets in one call, and returns how many. An error is about the very first.
pub(crate) fn send_many<'a>(
    fd: BorrowedFd<'_>,
    packets: impl Iterator<Item = &'a [u8]>,
) -> io::Result<usize> {
    const BATCH: usize = 64;
    let (mut vectors, mut messages) = ([libc::iovec::zeroed(); BATCH], [libc::mmsghdr::zeroed(); BATCH]);
    let mut count = 0;
    for ((vector, message), packet) in vectors.iter_mut().zip(&mut messages).zip(packets) {
        *vector = libc::iovec { iov_base: packet.as_ptr().cast_mut().cast(), iov_len: packet.len() };
        message.msg_hdr.msg_iov = vector;
        message.msg_hdr.msg_iovlen = 1;
        count += 1;
    }
    // SAFETY: the first `count` messages each point to a vector, and that to a packet, which is only read.
    let sent = unsafe { libc::sendmmsg(fd.as_raw_fd(), messages.as_mut_ptr(), count, 0) };
    check(sent).map(|sent| sent as usize)
}

/// The ethtool queries that Weir makes. None needs a privilege.
#[derive(Clone, Copy)]
pub(crate) enum Ethtool {
    TransmitChecksums = 0x16,
    Tso = 0x1e,
    Gso = 0x23,
    Flags = 0x25,
    Gro = 0x2b,
    Channels = 0x3c,
}

/// The words of the answer, after the command's own.
pub(crate) fn ethtool(interface: &str, query: Ethtool) -> io::Result<[u32; 8]> {
    let fd = socket(libc::AF_INET, libc::SOCK_DGRAM, 0)?;
    let mut data = [query as u32, 0, 0, 0, 0, 0, 0, 0, 0];
    let mut request = request_about(interface);
    request.ifr_ifru.ifru_data = data.as_mut_ptr().cast();
    // SAFETY: `data` is as long as the longest of these answers, `struct ethtool_channels`.
    check(unsafe { libc::ioctl(fd.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) })?;
    let [_, answer @ ..] = data;
    Ok(answer)
}

/// Makes a device for bare IP packets, which lasts as long as `/dev/net/tun` stays open under this descriptor.
pub(crate) fn make_tun(fd: BorrowedFd<'_>, name: &str) -> io::Result<()> {
    make_device(fd, name, libc::IFF_TUN)
}

/// The same for Ethernet frames.
pub(crate) fn make_tap(fd: BorrowedFd<'_>, name: &str) -> io::Result<()> {
    make_device(fd, name, libc::IFF_TAP)
}

fn make_device(fd: BorrowedFd<'_>, name: &str, kind: i32) -> io::Result<()> {
    let mut request = request_about(name);
    request.ifr_ifru.ifru_flags = (kind | libc::IFF_NO_PI | libc::IFF_TUN_EXCL) as _;
    // SAFETY: the pointer is valid for the call.
    check(unsafe { libc::ioctl(fd.as_raw_fd(), libc::TUNSETIFF as _, &raw mut request) }).map(drop)
}

fn request_about(interface: &str) -> libc::ifreq {
    let mut request = libc::ifreq::zeroed();
    for (place, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(interface.bytes()) {
        *place = byte as _;
    }
    request
}

/// Raises the limit on locked memory as far as this process may.
pub(crate) fn raise_memory_lock_limit() {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the pointers are valid for the calls.
    unsafe {
        if libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) != 0
            && libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) == 0
        {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit);
        }
    }
}

impl Mapping {
    pub(crate) fn new(fd: BorrowedFd<'_>, offset: i64, len: usize) -> io::Result<Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_POPULATE);
        // SAFETY: a new mapping, at an address of the kernel's choice, overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, fd.as_raw_fd(), offset) };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        Ok(Self { start: start.ok_or_else(io::Error::last_os_error)?, len })
    }

    /// Points to a `T` inside the mapping.
    #[inline]
    pub(crate) fn at<T>(&self, offset: usize) -> *mut T {
        assert!(offset + size_of::<T>() <= self.len);
        self.start.as_ptr().wrapping_add(offset).cast()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and its users hold no pointer beyond its life.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
