//! One end of a TCP connection, on smoltcp.

use std::net::Ipv4Addr;
use std::time::Duration;

use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{CongestionControl, Socket, SocketBuffer, State};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr, TcpPacket};
use weir_wire::{Frame, Time};

use crate::addresses::Owner;
use crate::scenario::Workload;
use crate::{ETHERNET_BYTES, INNER_MTU};

pub(crate) const SEGMENT_BYTES: usize = INNER_MTU - 40;
/// Where a frame's TCP header starts.
pub(crate) const OFFSET: usize = ETHERNET_BYTES + 20;

/// A send buffer is no smaller, whatever the window.
const LEAST_SEND_BYTES: usize = 1024 * SEGMENT_BYTES;
const SMOLTCP_LEAST_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct End {
    interface: Interface,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    owner: Owner,
    clock: Clock,
}

/// smoltcp's least retransmission timeout is fixed. Reno uses time for nothing else, so a clock that runs faster
/// once the connection is open lowers that timeout, and changes no more.
struct Clock {
    speed: f64,
    fast_since: Time,
}

struct Device<'a> {
    owner: Owner,
    received: Option<Frame>,
    sent: &'a mut Vec<Frame>,
}

struct Received(Frame);
struct Sending<'a>(Owner, &'a mut Vec<Frame>);

impl End {
    /// The end that connects and sends, and the end that receives. Both use the port, which is not zero.
    pub(crate) fn pair(owner: Owner, addresses: [u32; 2], port: u16, workload: &Workload) -> [Self; 2] {
        let [near, far] = addresses.map(Ipv4Addr::from);
        let mut client = Self::new(owner, near, [SEGMENT_BYTES, workload.window_bytes.max(LEAST_SEND_BYTES)]);
        let mut server = Self::new(owner, far, [workload.window_bytes, 0]);
        client.clock.speed = SMOLTCP_LEAST_TIMEOUT.div_duration_f64(workload.least_timeout);
        let socket = client.sockets.get_mut::<Socket>(client.handle);
        socket.connect(client.interface.context(), (far, port), port).expect("a new socket and a port");
        server.socket().listen(port).expect("a new socket and a port");
        [client, server]
    }

    /// Queues as many of `len` bytes as fit, and returns their number.
    pub(crate) fn write(&mut self, len: usize) -> usize {
        let mut left = len;
        while let Ok(written @ 1..) = self.socket().send(|room| (room.len().min(left), room.len().min(left)))
        {
            left -= written;
        }
        len - left
    }

    /// The bytes that were written and are not yet acknowledged.
    pub(crate) fn backlog(&mut self) -> usize {
        self.socket().send_queue()
    }

    /// Takes a segment, and returns how many bytes that lets the application read.
    pub(crate) fn receive(&mut self, now: Time, frame: Frame, sent: &mut Vec<Frame>) -> usize {
        if self.socket().state() == State::SynSent {
            // smoltcp ends slow start for good when it repeats a SYN. Linux does not, and neither does a new controller.
            self.socket().set_congestion_control(CongestionControl::Reno);
        }
        let mut device = Device { owner: self.owner, received: Some(frame), sent };
        self.interface.poll_ingress_single(self.clock.read(now), &mut device, &mut self.sockets);
        if self.socket().may_send() {
            self.clock.fast_since = self.clock.fast_since.min(now);
        }
        std::iter::from_fn(|| self.socket().recv(|data| (data.len(), data.len())).ok().filter(|&len| len > 0))
            .sum()
    }

    /// Adds all that is due to `sent`, and returns when to call again.
    pub(crate) fn send(&mut self, now: Time, sent: &mut Vec<Frame>) -> Time {
        let (instant, mut device) =
            (self.clock.read(now), Device { owner: self.owner, received: None, sent });
        while self.interface.poll_egress(instant, &mut device, &mut self.sockets) != PollResult::None {}
        let wait = self.interface.poll_delay(instant, &self.sockets);
        wait.map_or(Time::NEVER, |wait| now + self.clock.real(wait.into()) + Duration::from_micros(1))
    }

    fn new(owner: Owner, address: Ipv4Addr, buffers: [usize; 2]) -> Self {
        let mut device = Device { owner, received: None, sent: &mut Vec::new() };
        let mut interface = Interface::new(Config::new(HardwareAddress::Ip), &mut device, Instant::ZERO);
        interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(address.into(), 0)]));
        let [receiving, sending] = buffers.map(|bytes| SocketBuffer::new(vec![0; bytes]));
        let mut socket = Socket::new(receiving, sending);
        // smoltcp counts acknowledgements where Linux counts bytes. With one for each segment, both grow alike.
        socket.set_ack_delay(None);
        let mut sockets = SocketSet::new(Vec::new());
        let handle = sockets.add(socket);
        Self { interface, sockets, handle, owner, clock: Clock { speed: 1.0, fast_since: Time::NEVER } }
    }

    fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }
}

pub(crate) fn view(frame: &Frame) -> TcpPacket<&[u8]> {
    TcpPacket::new_unchecked(&frame.bytes()[OFFSET..])
}

impl Clock {
    fn read(&self, now: Time) -> Instant {
        let gained = (now - self.fast_since).as_nanos() as f64 * (self.speed - 1.0);
        Instant::from_micros((now.0 + gained as u64) as i64 / 1000)
    }

    fn real(&self, span: Duration) -> Duration {
        if self.fast_since == Time::NEVER { span } else { span.div_f64(self.speed) }
    }
}

impl phy::Device for Device<'_> {
    type RxToken<'a>
        = Received
    where
        Self: 'a;
    type TxToken<'a>
        = Sending<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Received, Sending<'_>)> {
        Some((Received(self.received.take()?), Sending(self.owner, self.sent)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Sending<'_>> {
        Some(Sending(self.owner, self.sent))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = INNER_MTU;
        capabilities.checksum.tcp = Checksum::None;
        capabilities
    }
}

impl phy::RxToken for Received {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0.bytes()[ETHERNET_BYTES..])
    }
}

impl phy::TxToken for Sending<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let mut frame = self.0.frame(len);
        let result = write(&mut frame.bytes_mut()[ETHERNET_BYTES..]);
        self.1.push(frame);
        result
    }
}
