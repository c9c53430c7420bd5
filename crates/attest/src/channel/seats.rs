//! Bounds a listener's callers, so that no one host can shut the others out.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Mutex, PoisonError};

const SEATS: usize = 256;
/// For one IPv4 address or IPv6 /64.
const SEATS_OF_ONE_HOST: usize = 16;

/// The host of each caller.
#[derive(Default)]
pub(super) struct Seats(Mutex<Vec<IpAddr>>);

pub(super) struct Seat<'a> {
    seats: &'a Seats,
    host: IpAddr,
}

impl Seats {
    pub(super) fn take(&self, address: IpAddr) -> Option<Seat<'_>> {
        let host = match address.to_canonical() {
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
            v4 => v4,
        };
        let mut taken = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        (taken.len() < SEATS && taken.iter().filter(|&&other| other == host).count() < SEATS_OF_ONE_HOST)
            .then(|| {
                taken.push(host);
                Seat { seats: self, host }
            })
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut taken = self.seats.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(place) = taken.iter().position(|&host| host == self.host) {
            taken.swap_remove(place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_host_leaves_room_for_others_and_a_seat_comes_back() {
        let seats = Seats::default();
        let from = |network: u16, n| seats.take(Ipv6Addr::new(0x2001, 0xdb8, 0, network, 0, 0, 0, n).into());
        let mut held: Vec<_> = (0..100).filter_map(|n| from(0, n)).collect();
        assert_eq!(held.len(), SEATS_OF_ONE_HOST);
        held.extend((1..1000).filter_map(|network| from(network, 0)));
        assert_eq!(held.len(), SEATS);
        held.pop();
        assert!(from(0, 0).is_none() && from(1, 1).is_some());
    }
}
