use siphasher::sip::SipHasher13;
use weir_wire::{Family, Headers, Time};

/// A cookie holds in the period that it was made in and in the next: for 4.3 to 8.6 s.
const PERIOD_SHIFT: u32 = 32;

/// Makes and checks the numbers that challenges carry. Each is the lowest bit of its period, under 31 bits of a
/// MAC of that period and the connection.
#[derive(Clone)]
pub struct Cookies {
    mac: SipHasher13,
}

impl Cookies {
    /// Draws a key from a source of secret random numbers.
    pub fn new(mut random: impl FnMut() -> u64) -> Self {
        Self { mac: SipHasher13::new_with_keys(random(), random()) }
    }

    #[inline]
    pub fn make(&self, now: Time, syn: &Headers) -> u32 {
        self.of_period((now.0 >> PERIOD_SHIFT) as u32, syn)
    }

    #[inline]
    pub fn holds(&self, now: Time, reset: &Headers, cookie: u32) -> bool {
        let period = (now.0 >> PERIOD_SHIFT) as u32;
        self.of_period(period.wrapping_sub((period ^ cookie) & 1), reset) == cookie
    }

    #[inline]
    fn of_period(&self, period: u32, packet: &Headers) -> u32 {
        let rest = u64::from(period) << 32 | u64::from(packet.sport) << 16 | u64::from(packet.dport);
        let hash = |words: &[u64]| self.mac.hash(bytemuck::cast_slice(words));
        let [src, dst] = [packet.src, packet.dst].map(|address| [(address >> 64) as u64, address as u64]);
        let mac = match packet.family {
            Family::V4 => hash(&[rest, src[0] | dst[0] >> 32]),
            Family::V6 => hash(&[rest, src[0], src[1], dst[0], dst[1]]),
        };
        mac as u32 & !1 | period & 1
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn cookies(seed: u64) -> Cookies {
        let mut rng = fastrand::Rng::with_seed(seed);
        Cookies::new(|| rng.u64(..))
    }

    #[test]
    fn a_cookie_holds_only_for_its_key_and_its_connection() {
        for (family, step) in [(Family::V4, 1 << 96), (Family::V6, 1)] {
            let syn =
                Headers { family, src: 5 << 96, dst: 9 << 96, sport: 1, dport: 2, ..Headers::default() };
            let cookie = cookies(1).make(Time(0), &syn);
            assert!(cookies(1).holds(Time(0), &syn, cookie) && !cookies(2).holds(Time(0), &syn, cookie));
            let others = [
                Headers { src: syn.src + step, ..syn },
                Headers { dst: syn.dst + step, ..syn },
                Headers { src: syn.dst, dst: syn.src, ..syn },
                Headers { sport: 3, ..syn },
                Headers { dport: 3, ..syn },
            ];
            assert!(others.iter().all(|other| !cookies(1).holds(Time(0), other, cookie)));
        }
    }

    #[test]
    fn a_cookie_holds_for_at_least_four_seconds_and_at_most_nine() {
        let (cookies, syn) = (cookies(1), Headers::default());
        for made in (0..100).map(|tenths| Time(tenths * 100_000_000)) {
            let cookie = cookies.make(made, &syn);
            let holds = |seconds| cookies.holds(made + Duration::from_secs(seconds), &syn, cookie);
            assert!((0..=4).all(holds) && !(9..100).any(holds));
        }
    }
}
