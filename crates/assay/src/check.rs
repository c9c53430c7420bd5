//! The paper's Algorithm 1, with the cheap tests first and a budget for the dear ones.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ring::signature::{ED25519, UnparsedPublicKey};
use weir_admit::{Bucket, KeyedBuckets, Pace};
use weir_table::KeyedHash;
use weir_wire::{Headers, Time};

use crate::authority::{PUBLIC_KEY_LEN, is_vouched};
use crate::leads::Leads;
use crate::ledger::{Entry, TOLERANCE};
use crate::mark::Marked;
use crate::roster::IssuerKey;
use crate::token::field;
use crate::{ClientId, Ledger, Roster, Scheme, Token};

/// What checks are taken to cost, in nanoseconds.
const SIGNATURE_NS: u32 = 50_000;
const MAC_NS: u32 = 100;
const MAC_BYTES_PER_NS: u32 = 4;
const BURST: Duration = Duration::from_millis(20);
const LEAST_BURST_NS: u32 = 20 * SIGNATURE_NS;
/// Failed checks under one token may use this part of the budget.
const CLIENT_SHARE: f64 = 1.0 / 16.0;
const WARINESS: Duration = Duration::from_secs(1);
const CLIENT_CELLS: usize = 1 << 12;
const KNOWN_TOKENS: usize = 1 << 12;
const ANSWERS_PER_CLIENT: f64 = 5000.0;
const ANSWERS_TO_STRANGERS: f64 = 1000.0;

/// Why a mark is refused. Probes' answers carry these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No authority of the tenant's has issued the token.
    Forged = 1,
    /// The token is good, but the seal is not for this packet.
    Altered,
    Expired,
    /// Its time is not the gate's.
    Stale,
    Replayed,
    Revoked,
    /// It proves that its client has exceeded the limit.
    Excess,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Attested {
        priority: u8,
    },
    /// There was no budget or no room for it, so the packet counts as unmarked.
    Unchecked,
    Refused(Fault),
}

/// The processor time that one tenant's signatures and failed MACs may take, over all workers.
pub struct Budget {
    all: Bucket,
    client: Pace,
    clients: KeyedBuckets,
    /// While no seal has failed lately, nobody's cells need to be read.
    wary_until: AtomicU64,
    answers: KeyedBuckets,
    strangers: Bucket,
    hash: KeyedHash,
}

/// One tenant's tables at one time.
#[derive(Clone, Copy)]
pub struct Desk<'a> {
    pub roster: &'a Roster,
    pub ledger: &'a Ledger,
    pub budget: &'a Budget,
    pub now: Time,
    /// Since 1970.
    pub second: u32,
}

/// One worker's part.
pub struct Checker {
    leads: Leads,
    /// Asymmetric tokens whose signature has been verified, each with its verifier's key.
    known: Vec<Known>,
    hash: KeyedHash,
    scratch: Vec<u8>,
}

type Known = [u8; PUBLIC_KEY_LEN + Scheme::Asymmetric.pass_len()];

impl Fault {
    pub(crate) const ALL: [Self; 7] = [
        Self::Forged,
        Self::Altered,
        Self::Expired,
        Self::Stale,
        Self::Replayed,
        Self::Revoked,
        Self::Excess,
    ];
}

impl Budget {
    /// `cores` is a fraction of one core, or several.
    pub fn new(cores: f64, random: impl FnMut() -> u64) -> Self {
        let pace =
            |share: f64| Pace::new(1e9 * cores * share, BURST, (f64::from(LEAST_BURST_NS) * share) as u32);
        Self {
            all: Bucket::new(pace(1.0)),
            client: pace(CLIENT_SHARE),
            clients: KeyedBuckets::new(CLIENT_CELLS),
            wary_until: AtomicU64::new(0),
            answers: KeyedBuckets::new(CLIENT_CELLS),
            strangers: Bucket::new(Pace::new(ANSWERS_TO_STRANGERS, Duration::from_millis(100), 1)),
            hash: KeyedHash::new(random),
        }
    }

    #[inline(always)]
    fn trusts(&self, client: ClientId, now: Time) -> bool {
        now.0 >= self.wary_until.load(Relaxed) || self.clients.has_tokens(self.key(client), &self.client, now)
    }

    fn blame(&self, client: ClientId, now: Time, cost_ns: u32) {
        self.clients.take(self.key(client), &self.client, now, cost_ns);
        self.wary_until.store((now + WARINESS).0, Relaxed);
    }

    #[inline(always)]
    fn key(&self, client: ClientId) -> u64 {
        self.hash.pair(client.0.into(), 0)
    }
}

impl Checker {
    pub fn new(random: impl FnMut() -> u64) -> Self {
        Self { leads: Leads::default(), known: Vec::new(), hash: KeyedHash::new(random), scratch: Vec::new() }
    }

    /// Makes room for the asymmetric scheme, so that no packet has to.
    pub fn prepare(&mut self) {
        self.known.resize(KNOWN_TOKENS, [0; size_of::<Known>()]);
        self.scratch.reserve(usize::from(u16::MAX));
    }

    /// Notes a mark for the place that it has in a batch.
    #[inline(always)]
    pub fn expect(&mut self, desk: &Desk, index: usize, mark: &Marked) {
        self.leads.note(desk, index, mark);
    }

    /// Comes between noting a batch's marks and checking them.
    #[inline(always)]
    pub fn look_up(&mut self, desk: &Desk) {
        self.leads.follow(desk);
    }

    /// For a mark that is no probe.
    #[inline(always)]
    pub fn check(&mut self, desk: &Desk, index: usize, (mark, headers): (&Marked, &Headers)) -> Finding {
        let place = &self.leads.places[index].clone();
        let (Desk { ledger, budget, now, .. }, token) = (*desk, mark.token());
        if let Err(finding) = self.check_token(desk, index, mark, TOLERANCE) {
            return finding;
        }
        let witness = ledger.witness(&token, mark, place);
        let is_reused = witness.as_ref().is_some_and(|witness| witness.objects());
        if !is_reused && ledger.has_seen(place) {
            return Finding::Refused(Fault::Replayed);
        }
        // Anyone who has seen a token can send it with wrong seals, and must cost only that client its checks.

        let is_symmetric = mark.scheme == Scheme::Symmetric;
        let is_paid = budget.trusts(token.client, now)
            && if is_symmetric { budget.all.has_tokens(now) } else { budget.all.take(now, SIGNATURE_NS) };
        if !is_paid {
            return Finding::Unchecked;
        }
        if !self.is_sealed(index, mark, headers) {
            let cost = if is_symmetric { MAC_NS + headers.length / MAC_BYTES_PER_NS } else { SIGNATURE_NS };
            budget.blame(token.client, now, cost);
            budget.all.take(now, if is_symmetric { cost } else { 0 });
            return Finding::Refused(Fault::Altered);
        }
        if is_reused || mark.number() >= token.limit.packets {
            ledger.catch(token.client, desk.second);
            return Finding::Refused(Fault::Excess);
        }
        witness.inspect(|witness| witness.record());
        match ledger.enter(place) {
            Entry::New => Finding::Attested { priority: token.priority },
            Entry::Seen => Finding::Refused(Fault::Replayed),
            Entry::Full => Finding::Unchecked,
        }
    }

    /// What to tell the sender of a probe, unless it is to get no answer. Its clock must be better than a mark needs.
    #[inline(never)]
    pub fn probe(&mut self, desk: &Desk, index: usize, probe: &Marked) -> Option<Option<Fault>> {
        let Desk { budget, now, .. } = *desk;
        match self.check_token(desk, index, probe, TOLERANCE - 1) {
            Ok(()) => {
                let pace = Pace::new(ANSWERS_PER_CLIENT, Duration::from_secs(1), 1);
                budget.answers.take(budget.key(probe.token().client), &pace, now, 1).then_some(None)
            }
            Err(Finding::Refused(fault)) => budget.strangers.take(now, 1).then_some(Some(fault)),
            Err(_) => None,
        }
    }

    #[inline(always)]
    fn check_token(
        &mut self,
        desk: &Desk,
        index: usize,
        mark: &Marked,
        tolerance: u32,
    ) -> Result<(), Finding> {
        let (token, refuse) = (mark.token(), |fault| Err(Finding::Refused(fault)));
        let issuer = self.leads.issuers[index].and_then(|issuer| desk.roster.issuers.get(issuer));
        if desk.roster.has_revoked(&token) || desk.ledger.has_caught(token.client, desk.second) {
            return refuse(Fault::Revoked);
        } else if token.expires <= desk.second || issuer.is_some_and(|it| it.expires <= desk.second) {
            return refuse(Fault::Expired);
        }
        let is_genuine = match (issuer.map(|issuer| &issuer.key), mark.scheme) {
            (Some(IssuerKey::Symmetric(_)), Scheme::Symmetric) => {
                self.leads.derived[index].check == field(mark.pass(), Token::LEN)
            }
            (Some(IssuerKey::Asymmetric(verifier)), Scheme::Asymmetric) => {
                self.is_known(desk, verifier, mark.pass())?
            }
            _ => false,
        };
        match is_genuine {
            false => refuse(Fault::Forged),
            true if mark.second().abs_diff(desk.second) > tolerance => refuse(Fault::Stale),
            true => Ok(()),
        }
    }

    /// New tokens may use only half of the budget's burst, so that forged ones leave known clients their checks.
    #[inline(never)]
    fn is_known(
        &mut self,
        desk: &Desk,
        verifier: &[u8; PUBLIC_KEY_LEN],
        pass: &[u8],
    ) -> Result<bool, Finding> {
        let [token, key] = [0, Token::LEN].map(|at| u128::from_be_bytes(field(pass, at)));
        let cell = self.known.get_mut(self.hash.pair(token, key) as usize % KNOWN_TOKENS);
        let (own_verifier, own_pass) = cell.ok_or(Finding::Unchecked)?.split_at_mut(PUBLIC_KEY_LEN);
        if own_verifier == verifier && own_pass == pass {
            return Ok(true);
        } else if !desk.budget.all.take_within(desk.now, SIGNATURE_NS, 2) {
            return Err(Finding::Unchecked);
        }
        let is_good = is_vouched(verifier, pass);
        if is_good {
            own_verifier.copy_from_slice(verifier);
            own_pass.copy_from_slice(pass);
        }
        Ok(is_good)
    }

    #[inline(always)]
    fn is_sealed(&mut self, index: usize, mark: &Marked, headers: &Headers) -> bool {
        let (cover, data) = mark.covered(headers);
        match mark.scheme {
            // Whole words compare in constant time.
            Scheme::Symmetric => {
                u64::from_ne_bytes(cover.mac(&self.leads.derived[index].key, data))
                    == u64::from_ne_bytes(field(mark.seal(), 0))
            }
            Scheme::Asymmetric => {
                let key = &mark.pass()[Token::LEN..][..PUBLIC_KEY_LEN];
                let message = cover.message(data, &mut self.scratch);
                UnparsedPublicKey::new(&ED25519, key).verify(message, mark.seal()).is_ok()
            }
        }
    }
}
