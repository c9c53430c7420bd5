//! Notices attacks, and writes rules against them. It does no I/O and reads no clock.
//!
//! # In a gate
//!
//! 1. Make one [`Judge`], and [`configure`](Judge::configure) it with each tenant's [`Settings`], again at
//!    every reload.
//! 2. Give each worker a [`Watcher`] from [`Judge::watcher`]. It must see each packet once, **before the
//!    filter**, so that an incident lasts while its rules drop it. It takes no lock and allocates nothing, knows
//!    no settings, and passes its draws to the judge over a queue of its own.
//! 3. On another thread, call [`Judge::tick`] about ten times a second. It returns [`Event`]s. Before it,
//!    [`Judge::tell`] adds draws from elsewhere, such as flow records.
//! 4. For an incident that started or was updated, take its [`Evidence`] and call [`synthesize`], with the
//!    proposals that are in force for it. That takes milliseconds and borrows nothing, so any thread can do it.
//!    The [`Advice`] holds the rules to add, if any, and names the defence for what they leave.
//! 5. Give each [`Proposal`] that is put in force a [`Life`], tell it the hits of the `drop` rule every second
//!    or so, and remove the rule when it has [`Expired`](Stage::Expired).
//!
//! ```
//! use weir_detect::{Caution, Change, Judge, Settings, synthesize};
//! use weir_wire::{Address, Headers, Time, Transport};
//!
//! # let mut rng = fastrand::Rng::with_seed(1);
//! # let mut random = || rng.u64(..);
//! let mut judge = Judge::new(Time(0), &mut random);
//! judge.configure(vec![Some(Settings::new(vec!["192.0.2.0/24".parse()?], 100_000_000))]);
//! let mut watcher = judge.watcher(&mut random);
//!
//! let dst = "192.0.2.7".parse::<Address>()?.bits;
//! let udp = Headers { dst, proto: 17, transport: Transport::Ports, ..Headers::default() };
//! let reply = Headers { sport: 11_211, dport: 40_000, length: 1_400, ..udp };
//! (0..80).for_each(|batch| watcher.watch(Time(batch * 1_000_000), u64::MAX, |_| (0, &reply)));
//!
//! let events = judge.tick(Time(100_000_000));
//! assert_eq!(events[0].change, Change::Started);
//! let evidence = judge.evidence(&events[0].incident).expect("it is open");
//! let advice = synthesize(&evidence, &[], Caution::default());
//! assert!(advice.rules().eq(["drop dst 192.0.2.7/32 proto udp sport 11211"]));
//! # Ok::<(), weir_wire::PrefixError>(())
//! ```
//!
//! # For a capture
//!
//! [`add`](Capture::add) its packets to a [`Capture`], and those of any baseline to another. [`analyze`]
//! returns a [`Report`], which is a [rules file](Report::to_rules), a [page](Report::to_html) and a serde value.
#![forbid(unsafe_code)]

mod analysis;
mod judge;
mod life;
mod sample;
mod settings;
mod synthesis;
mod vector;
mod watcher;

pub use analysis::{Attack, Capture, Finding, MAX_KEPT, Report, Source, analyze};
pub use judge::{
    Cause, Change, Event, Incident, Judge, MAX_GAUGES, MAX_INCIDENTS, MAX_SAMPLE, MAX_TOLD, Signal, Usage,
    VectorLoad, Victim,
};
pub use life::{Expiry, Life, Stage};
pub use sample::{Drawn, Rate, Volume};
pub use settings::{AllowList, Learning, Settings, Thresholds};
pub use synthesis::{Advice, Basis, Caution, Defence, Evidence, Normal, Proposal, Remainder, synthesize};
pub use vector::{Amplifier, Vector};
pub use watcher::{MAX_WAITING, Watcher};
