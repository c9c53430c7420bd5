//! A running virtual machine, and the far ends of its two ports.

use std::collections::BTreeSet;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixDatagram;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};

use crate::workshop::Workshop;

const PATIENCE: Duration = Duration::from_secs(600);
const ROUTER: [u8; 6] = [2, 0, 0, 0, 0, 2];
const FRONT: [u8; 6] = [0x52, 0x54, 0, 0, 0, 0];

pub(crate) struct Guest<'a> {
    pub(crate) address: SocketAddr,
    pub(crate) api: SocketAddr,
    shop: &'a Workshop,
    /// The front and the back.
    ports: [UnixDatagram; 2],
    processes: Vec<Child>,
}

impl<'a> Guest<'a> {
    pub(crate) fn boot(shop: &'a Workshop, image: &str) -> Self {
        Self::boot_until(shop, image, ":7444")
    }

    /// Returns when the console shows these words.
    pub(crate) fn boot_until(shop: &'a Workshop, image: &str, words: &str) -> Self {
        shop.write("esp/EFI/BOOT/BOOTX64.EFI", shop.read(image));
        shop.write("variables", fs::read("/usr/share/OVMF/OVMF_VARS_4M.fd").unwrap());
        for name in ["console", "control", "far0", "far1"] {
            let _ = fs::remove_file(shop.path(name));
        }
        let ports = ["far0", "far1"].map(|name| UnixDatagram::bind(shop.path(name)).unwrap());
        let [address, api] = [(); 2]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|free| free.local_addr().unwrap());
        let mut guest = Self { address, api, shop, ports, processes: Vec::new() };

        guest.start(
            "swtpm socket --tpm2 --tpmstate dir=tpm --ctrl type=unixio,path=control --log file=swtpm.log",
        );
        guest.wait(|| shop.path("control").exists());
        let port = |index| {
            format!(
                "-netdev dgram,id=port{index},local.type=unix,local.path=near{index},remote.type=unix,remote.path=far{index} \
                 -device virtio-net-pci,netdev=port{index},mac=52:54:00:00:00:0{index},romfile="
            )
        };
        guest.start(&format!(
            "qemu-system-x86_64 -machine q35 -cpu max -m 1024 -nodefaults -no-reboot -display none -serial file:console \
             -device intel-iommu \
             -drive if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd \
             -drive if=pflash,format=raw,file=variables \
             -chardev socket,id=tpm,path=control -tpmdev emulator,id=tpm,chardev=tpm -device tpm-tis,tpmdev=tpm \
             -drive if=none,id=esp,format=raw,readonly=on,file=fat:esp -device virtio-blk-pci,drive=esp,bootindex=0 \
             -drive if=virtio,format=raw,readonly=on,file=settings.img \
             -netdev user,id=manage,restrict=on,ipv6=off,net=198.18.9.0/24,\
             hostfwd=tcp:{address}-198.18.9.15:7444,hostfwd=tcp:{api}-198.18.9.15:7445 \
             -device virtio-net-pci,netdev=manage,mac=52:54:00:00:00:09,romfile= \
             -chardev socket,id=agent,path=module.sock,server=on,wait=off \
             -device virtio-serial-pci -device virtserialport,chardev=agent {} {}",
            port(0),
            port(1)
        ));
        let console = shop.path("console");
        guest.wait(|| fs::read(&console).is_ok_and(|said| String::from_utf8_lossy(&said).contains(words)));
        guest
    }

    pub(crate) fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.shop.path("console")).unwrap_or_default()).replace('\x1b', "")
    }

    /// Sends a UDP packet to each port in turn, until twenty have come out at the back.
    pub(crate) fn ports_that_pass(&self, ports: &[u16]) -> Vec<u16> {
        let [front, back] = &self.ports;
        back.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        let (began, mut passed, mut frame) = (Instant::now(), Vec::new(), [0; 2048]);
        while passed.len() < 20 {
            assert!(began.elapsed() < PATIENCE / 10, "only {passed:?} passed");
            for &port in ports {
                let mut packet = Vec::new();
                let headers =
                    PacketBuilder::ethernet2(ROUTER, FRONT).ipv4([198, 18, 7, 7], [198, 18, 1, 2], 64);
                headers.udp(40_000, port).write(&mut packet, &[0; 32]).unwrap();
                front.send_to(&packet, self.shop.path("near0")).unwrap();
            }
            while let Ok(length) = back.recv(&mut frame) {
                let frame = &frame[..length];
                match SlicedPacket::from_ethernet(frame).unwrap().transport {
                    Some(TransportSlice::Udp(udp)) => passed.push(udp.destination_port()),
                    _ if frame[12..14] == [8, 6] => {
                        _ = back.send_to(&arp_reply(frame), self.shop.path("near1")).unwrap()
                    }
                    _ => {}
                }
            }
        }
        BTreeSet::from_iter(passed).into_iter().collect()
    }

    fn start(&mut self, line: &str) {
        let mut words = line.split_whitespace();
        let mut command = self.shop.command(words.next().unwrap());
        self.processes.push(command.args(words).stdin(Stdio::null()).spawn().expect(line));
    }

    fn wait(&mut self, has_happened: impl Fn() -> bool) {
        let began = Instant::now();
        while !has_happened() {
            assert!(
                self.processes.iter_mut().all(|process| process.try_wait().unwrap().is_none()),
                "it has ended"
            );
            assert!(began.elapsed() < PATIENCE, "it does not start");
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Guest<'_> {
    fn drop(&mut self) {
        for process in self.processes.iter_mut().rev() {
            let _ = (process.kill(), process.wait());
        }
        if std::thread::panicking() {
            eprintln!("The console:\n{}", self.console());
        }
    }
}

fn arp_reply(request: &[u8]) -> Vec<u8> {
    [&request[6..12], &ROUTER, &request[12..20], &[0, 2], &ROUTER, &request[38..42], &request[22..32]]
        .concat()
}
