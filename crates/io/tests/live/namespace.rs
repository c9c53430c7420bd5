//! A network namespace with no link to the machine's own, and the means to act in it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::process::{Command, Output, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

/// Runs a test in a new network namespace. Without root, it runs again inside a user namespace.
pub(crate) fn isolated(test: impl FnOnce() + Send) {
    let enter_and_run = || {
        // SAFETY: the call takes no pointer, and moves only this thread.
        let entered = unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0;
        if entered {
            for setting in
                ["ipv4/conf/all/rp_filter", "ipv4/conf/default/rp_filter", "ipv6/conf/default/accept_dad"]
            {
                sysctl(setting, "0");
            }
            ip("link set lo up");
            test();
        }
        entered
    };
    if !thread::scope(|scope| scope.spawn(enter_and_run).join().unwrap()) {
        rerun_in_user_namespace();
    }
}

/// Runs the current test again, as the root of a user namespace, who has no privilege outside it.
pub(crate) fn rerun_in_user_namespace() {
    const MARK: &str = "WEIR_TEST_RERUN";
    assert!(env::var_os(MARK).is_none(), "even in a user namespace, no network namespace can be made");
    let output = Command::new("unshare")
        .args(["--user", "--map-root-user", "--net"])
        .arg(env::current_exe().unwrap())
        .args(["--exact", "--include-ignored", thread::current().name().unwrap()])
        .env(MARK, "1")
        .output()
        .expect("this test needs root, or util-linux's `unshare`");
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(
        out.contains("ok. 1 passed"),
        "failed in a user namespace, or none can be made (try root):\n{out}{err}"
    );
}

/// Takes `CAP_SYS_ADMIN` from the calling thread.
pub(crate) fn give_up_administration() {
    const VERSION: u32 = 0x2008_0522;
    const SYS_ADMIN: u32 = 1 << 21;
    let (mut header, mut sets) = ([VERSION, 0], [0u32; 6]);
    // SAFETY: the arrays have the sizes of this version's header and of its two structures of data.
    unsafe {
        assert_eq!(libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()), 0);
        sets[0] &= !SYS_ADMIN;
        assert_eq!(libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()), 0);
    }
}

pub(crate) fn is_in_user_namespace() -> bool {
    !fs::read_to_string("/proc/self/uid_map").unwrap().contains("4294967295")
}

/// Runs `ip` commands, one a line.
pub(crate) fn ip(commands: &str) -> String {
    let mut child =
        tool("ip").args(["-batch", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(child.stdin.take().unwrap(), "{commands}").unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "ip {commands:.500}");
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn run(line: &str) -> String {
    let output = attempt(line);
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn attempt(line: &str) -> Output {
    let (program, arguments) = line.split_once(' ').unwrap();
    tool(program).args(arguments.split(' ')).output().expect(program)
}

pub(crate) fn sysctl(name: &str, value: &str) {
    fs::write(format!("/proc/sys/net/{name}"), value).unwrap();
}

pub(crate) fn index(interface: &str) -> u32 {
    ip(&format!("link show {interface}")).split(':').next().unwrap().parse().unwrap()
}

/// A raw socket on an interface.
pub(crate) struct Tap(File);

impl Tap {
    pub(crate) fn new(interface: &str) -> Self {
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
            sll_ifindex: index(interface) as i32,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        // SAFETY: the address is valid for its size, and nobody else owns the new descriptor.
        let tap = unsafe {
            let fd = libc::socket(libc::AF_PACKET, libc::SOCK_RAW | libc::SOCK_CLOEXEC, 0);
            let bound = libc::bind(fd, (&raw const address).cast(), size_of_val(&address) as u32);
            assert_eq!(bound, 0, "{}", io::Error::last_os_error());
            Self(File::from_raw_fd(fd))
        };
        tap.set(libc::SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, 1);
        tap.set(libc::SOL_SOCKET, libc::SO_RCVBUF, 1 << 20);
        tap
    }

    /// From now on, each frame to send starts with a `struct virtio_net_hdr`.
    pub(crate) fn with_offloads(self) -> Self {
        self.set(libc::SOL_PACKET, libc::PACKET_VNET_HDR, 1);
        self
    }

    pub(crate) fn send(&self, frame: &[u8]) {
        assert_eq!((&self.0).write(frame).unwrap(), frame.len());
    }

    /// For a link that may refuse the frame, as a veth does while its peer's XDP program comes or goes.
    pub(crate) fn offer(&self, frame: &[u8]) {
        let _ = (&self.0).write(frame);
    }

    /// The next frame that arrives, without any outer VLAN tag.
    pub(crate) fn next(&self, patience: Duration) -> Option<Vec<u8>> {
        let mut polled = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the pointer is to one valid entry.
        (unsafe { libc::poll(&mut polled, 1, patience.as_millis() as i32) } == 1).then(|| {
            let mut frame = [0; 10_000];
            let len = (&self.0).read(&mut frame).unwrap();
            frame[..len].to_vec()
        })
    }

    /// All that arrives until the link falls quiet.
    pub(crate) fn drain(&self) -> Vec<Vec<u8>> {
        std::iter::from_fn(|| self.next(Duration::from_millis(100))).collect()
    }

    fn set(&self, level: i32, name: i32, value: i32) {
        // SAFETY: the value is valid for its size.
        let result =
            unsafe { libc::setsockopt(self.0.as_raw_fd(), level, name, (&raw const value).cast(), 4) };
        assert_eq!(result, 0);
    }
}

/// Named by its path. To search a changed `PATH`, the standard library forks, and copies the page tables of all the
/// frames that earlier tests have left behind.
fn tool(program: &str) -> Command {
    let folders = env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
    let found = env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file());
    Command::new(found.expect(program))
}
