//! One run: the hosts, machines and links, and the events that pass between them.

use std::time::Duration;

use fastrand::Rng;
use weir_table::OutOfMemory;
use weir_wire::{Frame, Time};

use crate::addresses::{self, Owner};
use crate::agenda::Agenda;
use crate::attacker::Attacker;
use crate::link::{Class, Link};
use crate::machine::{Machine, Port};
use crate::outcome::Record;
use crate::sender::{Segments, Sender};
use crate::{Outcome, Run};

pub fn play(run: Run, seed: u64) -> Result<Outcome, OutOfMemory> {
    let mut world = World::new(run, seed)?;
    let end = Time(0) + run.workload.duration;
    while let Some((now, event)) = world.agenda.next().filter(|&(now, _)| now < end) {
        world.now = now;
        if matches!(event, Event::Govern) && world.senders.iter().all(Sender::is_done) {
            break;
        }
        world.handle(event);
    }
    let machines = [&world.gate].into_iter().chain(world.sites.iter().map(|site| &site.grantor));
    Ok(world.record.finish(&run, world.now, &world.senders, machines.flat_map(Machine::drops)))
}

struct World<'a> {
    now: Time,
    agenda: Agenda<Event>,
    gate: Machine,
    links: Vec<Link>,
    sites: Vec<Site>,
    senders: Vec<Sender<'a>>,
    attackers: Vec<Attacker<'a>>,
    record: Record,
    /// Both are empty between events.
    port: Port,
    segments: Segments,
}

/// A grantor with its tenant.
struct Site {
    grantor: Machine,
    path: Vec<usize>,
    /// From the gate. The way back takes as long, and has no queue.
    delay: Duration,
}

enum Event {
    Govern,
    GateAlarm,
    GrantorAlarm(usize),
    SenderAlarm(usize),
    Attack(usize),
    LinkFree(usize),
    AtGate(Frame),
    AtLinkEnd(usize, Frame),
    AtClient(usize, Frame),
}

impl<'a> World<'a> {
    fn new(run: Run<'a>, seed: u64) -> Result<Self, OutOfMemory> {
        // With a stream of their own, senders do the same whatever the attack and the defence.
        let mut seeds = Rng::with_seed(seed);
        let [mut for_engine, mut for_senders, mut for_attackers] = [(); 3].map(|()| seeds.fork());
        let (mut sites, mut senders, mut attackers) = (Vec::new(), Vec::new(), Vec::new());
        let all_attackers = run.topology.links.iter().map(|link| link.attackers).sum();
        for (site, (index, link)) in run.topology.sites().enumerate() {
            let grantor = Machine::grantor(&run, site, index, &mut for_engine)?;
            sites.push(Site { grantor, path: run.topology.path(index), delay: run.topology.delay(index) });
            let rate_bps = run.workload.load * link.rate_bps as f64 / link.senders as f64;
            let [least, most] = run.workload.round_trip;
            for nth in 0..link.senders as u32 {
                let round_trip = least + (most - least) * nth / (link.senders as u32 - 1).max(1);
                let place = (senders.len(), site);
                senders.push(Sender::new(place, run.workload, (rate_bps, round_trip), for_senders.fork()));
            }
            for group in run.attack.iter().flat_map(|attack| &attack.groups) {
                for _ in 0..group.count(link.attackers) {
                    let index = (attackers.len(), all_attackers);
                    attackers.push(Attacker::new(index, site, group, link, for_attackers.fork()));
                }
            }
        }
        let mut world = Self {
            now: Time(0),
            agenda: Agenda::new(),
            gate: Machine::gate(&run, &mut for_engine)?,
            links: run.topology.links.iter().map(Link::new).collect(),
            record: Record::new(&run, senders.len()),
            sites,
            senders,
            attackers,
            port: Port::default(),
            segments: Segments::default(),
        };
        world.run_gate(None);
        world.handle(Event::Govern);
        (0..world.senders.len()).for_each(|sender| world.run_sender(sender));
        (0..world.attackers.len()).for_each(|attacker| world.plan_attack(attacker));
        Ok(world)
    }

    fn handle(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Govern => {
                self.agenda.add(self.gate.govern(now), Event::Govern);
                for (site, police) in self.gate.police(now) {
                    let second = self.record.second(site, now);
                    (second.window_bps, second.blamed) = (police.window_bps, police.blamed);
                }
            }
            Event::GateAlarm if self.gate.alarm.rings(now) => self.run_gate(None),
            Event::GrantorAlarm(site) if self.sites[site].grantor.alarm.rings(now) => {
                self.run_grantor(site, None)
            }
            Event::SenderAlarm(sender) if self.senders[sender].alarm.rings(now) => self.run_sender(sender),
            Event::GateAlarm | Event::GrantorAlarm(_) | Event::SenderAlarm(_) => {}
            Event::Attack(attacker) => {
                let frame = self.attackers[attacker].send();
                self.record.second(self.attackers[attacker].site, now).attack_sent += 1;
                self.run_gate(Some(frame));
                self.plan_attack(attacker);
            }
            Event::LinkFree(link) => self.serve(link),
            Event::AtGate(frame) => self.run_gate(Some(frame)),
            Event::AtLinkEnd(link, frame) => {
                let site = addresses::site_of(&frame);
                match self.sites[site].path.iter().skip_while(|&&earlier| earlier != link).nth(1) {
                    Some(&next) => self.offer(site, next, frame),
                    None => self.run_grantor(site, Some(frame)),
                }
            }
            Event::AtClient(sender, frame) => {
                self.senders[sender].receive_at_client(now, frame, &mut self.segments);
                self.run_sender(sender);
            }
        }
    }

    fn plan_attack(&mut self, attacker: usize) {
        if let Some(due) = self.attackers[attacker].due() {
            self.agenda.add(due, Event::Attack(attacker));
        }
    }

    fn run_gate(&mut self, frame: Option<Frame>) {
        let due = self.gate.work(self.now, frame, &mut self.port);
        self.gate.alarm.set(&mut self.agenda, due, Event::GateAlarm);
        self.empty_port(|world, frame| {
            let site = addresses::site_of(&frame);
            if let Some(link) = world.sites.get(site).map(|site| site.path[0]) {
                world.record.second(site, world.now).packets(Owner::of(&frame), Class::of(&frame)).sent += 1;
                world.offer(site, link, frame);
            }
        });
    }

    fn run_grantor(&mut self, site: usize, frame: Option<Frame>) {
        let Site { grantor, delay, .. } = &mut self.sites[site];
        let (due, at_gate) = (grantor.work(self.now, frame, &mut self.port), self.now + *delay);
        grantor.alarm.set(&mut self.agenda, due, Event::GrantorAlarm(site));
        self.empty_port(|world, frame| match Owner::of(&frame) {
            _ if addresses::destination(&frame) == addresses::GATE => {
                world.agenda.add(at_gate, Event::AtGate(frame))
            }
            Owner::Sender(sender) => {
                let bytes = world.senders[sender].receive_at_server(world.now, frame, &mut world.segments);
                world.record.goodput((site, sender), world.now, bytes);
                world.run_sender(sender);
            }
            Owner::Attacker(attacker) => {
                world.attackers[attacker].learn(true);
                world.record.second(site, world.now).attack_delivered += 1;
            }
            Owner::Weir => {}
        });
    }

    fn empty_port(&mut self, mut forward: impl FnMut(&mut Self, Frame)) {
        let mut port = std::mem::take(&mut self.port);
        port.dropped.drain(..).for_each(|owner| self.lose(owner));
        port.sent.drain(..).for_each(|frame| forward(self, frame));
        self.port = port;
    }

    fn run_sender(&mut self, index: usize) {
        let sender = &mut self.senders[index];
        let due = sender.work(self.now, &mut self.segments);
        sender.alarm.set(&mut self.agenda, due, Event::SenderAlarm(index));
        let one_way = sender.round_trip / 2;
        let at_gate = self.now + one_way.saturating_sub(self.sites[sender.site].delay);
        for frame in self.segments.to_server.drain(..) {
            self.agenda.add(at_gate, Event::AtGate(frame));
        }
        for frame in self.segments.to_client.drain(..) {
            self.agenda.add(self.now + one_way, Event::AtClient(index, frame));
        }
    }

    fn offer(&mut self, site: usize, link: usize, frame: Frame) {
        let (owner, class) = (Owner::of(&frame), Class::of(&frame));
        if !self.links[link].offer(frame) {
            self.record.second(site, self.now).packets(owner, class).lost += 1;
            self.lose(owner);
        } else if !self.links[link].is_busy {
            self.serve(link);
        }
    }

    fn serve(&mut self, link: usize) {
        if let Some((frame, time)) = self.links[link].serve() {
            self.agenda.add(self.now + time, Event::LinkFree(link));
            self.agenda.add(self.now + time + self.links[link].delay, Event::AtLinkEnd(link, frame));
        }
    }

    fn lose(&mut self, owner: Owner) {
        if let Owner::Attacker(attacker) = owner {
            self.attackers[attacker].learn(false);
        }
    }
}
