//! The four functions.

use std::net::{SocketAddr, TcpListener};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::Stage;
use super::services::{self, CLOSED_PORT, HARMLESS, INFECTED, MALWARE};
use crate::office::{Managed, Office};
use crate::patience::holds_soon;
use crate::{WebServer, workload::Service};

pub(super) const BAD_AGENT: &str = "lab-exploit-kit/1.0";
const BY_CONNECTION: u16 = 7003;
const BY_PACKET: u16 = 7004;
const FLOODED_PORT: u16 = 7005;
const GOSSIP_PORT: u16 = 7006;
const FLOOD_PACKETS: usize = 10_000;
const RULES: &str = r#"
drop tcp any any -> any $HTTP_PORTS (msg:"Exploit kit"; flow:to_server,established; content:"lab-exploit-kit"; http_header; nocase; sid:1000001;)
drop tcp any any -> any $HTTP_PORTS (msg:"Leak"; flow:to_server,established; content:"card="; http_uri; pcre:"/card=\d{16}/U"; sid:1000002;)
drop tcp any $HTTP_PORTS -> any any (msg:"Malware"; flow:to_client,established; content:"WEIR-LAB-MALWARE"; sid:1000003;)
alert udp any any -> any any (msg:"Gossip"; content:"gossip"; dsize:<100; sid:1000004;)
"#;

pub(super) fn publish(office: &mut Office) -> Result<u64> {
    office.hub.write("firewall.rules", format!("drop proto udp dport {CLOSED_PORT}\n").as_bytes())?;
    office.hub.write("lab.rules", RULES.as_bytes())?;
    let chain = [
        "[[function]]\nkind = 'firewall'\nrules = 'firewall.rules'\n",
        "[[function]]\nkind = 'limit'\nrepeats = '100pps'\nsyns = '200pps'\n",
        "[[function]]\nkind = 'inspect'\nrules = 'lab.rules'\ntls = true\nwithout_keys = 'block'\n",
        &office.balancer(BY_CONNECTION, "connection"),
        &office.balancer(BY_PACKET, "packet"),
    ];
    office.publish(&chain.concat())
}

impl Stage<'_> {
    pub(super) fn firewall(&mut self, client: &Managed) -> Result<()> {
        self.progress.say("The firewall");
        let is_closed = !services::is_answered(&client.host, self.office.at_server(CLOSED_PORT))?;
        self.check(
            "the firewall closes one port on the way out, and no other",
            is_closed && self.reaches(&client.host)?,
        );
        let (address, mut answers) = (client.address(self.office.family)?, Vec::new());
        for port in [services::OPEN_PORT, CLOSED_PORT] {
            let _echo = Service::start(&client.host, port, <[u8]>::to_vec)?;
            answers.push(services::is_answered(&self.office.server, SocketAddr::new(address, port))?);
        }
        self.check("and so it does on the way in", answers == [true, false]);
        Ok(())
    }

    pub(super) fn balance(&mut self, client: &Managed) -> Result<()> {
        self.progress.say("Load balancing");
        let (Office { server, family, .. }, service) = (&self.office, self.office.service());
        let backends = |port| Office::BACKENDS.map(|it| Office::SERVERS.address(it).socket(*family, port));
        let listen = |address| server.enter(|| Ok(TcpListener::bind(address)?));
        let listeners = backends(BY_CONNECTION).into_iter().map(listen).collect::<Result<Vec<_>>>()?;
        let connections =
            services::spread(&client.host, (SocketAddr::new(service, BY_CONNECTION), 10), &listeners)?;

        let sockets = backends(BY_PACKET)
            .into_iter()
            .map(|it| services::bind(server, it))
            .collect::<Result<Vec<_>>>()?;
        let caller = services::call(&client.host, SocketAddr::new(service, BY_PACKET))?;
        (0..10).try_for_each(|number| caller.send(&[number]).map(drop))?;
        let echo = |socket: &std::net::UdpSocket| {
            let next = || socket.recv_from(&mut [0]).and_then(|(_, from)| socket.send_to(b"here", from)).ok();
            std::iter::from_fn(next).count()
        };
        let (datagrams, answers): (Vec<_>, _) =
            (sockets.iter().map(echo).collect(), services::drain(&caller));
        self.check("connections are spread evenly over the backends", connections == [5, 5]);
        self.check(
            "so are one socket's datagrams, and all answers come from the service",
            datagrams == [5, 5] && answers == 10,
        );
        Ok(())
    }

    pub(super) fn inspect(&mut self, client: &Managed) -> Result<()> {
        self.progress.say("Intrusion prevention, in HTTP and inside HTTPS");
        let get =
            |user_agent| services::http(&client.host, self.office.at_server(WebServer::PORT), user_agent);
        self.check("a pattern is blocked in HTTP", !get(BAD_AGENT)? && get("curl")?);
        let mut holds = [true; 4];
        for version in ["1.3", "1.2"] {
            let get = |path: &str, logs_keys| self.services.https(client, path, (version, logs_keys));
            let (is_whole, text) = get(INFECTED, true)?;
            holds[0] &= !is_whole && !text.contains(MALWARE);
            holds[1] &= get("pay?card=4000123412341234", true)? == (false, String::new());
            holds[2] &= get(HARMLESS, false)? == (false, String::new());
            holds[3] &= get(HARMLESS, true)?.0;
        }
        self.check("a pattern in a response to unmodified curl is blocked inside TLS 1.3 and 1.2", holds[0]);
        self.check("so is one in its request", holds[1]);
        self.check("HTTPS without keys is blocked, as the chain says", holds[2]);
        self.check("harmless HTTPS passes", holds[3]);
        let status = client.status()?;
        self.check(
            "the user can see that TLS is inspected",
            status["chain"]["decrypts_tls"] == true && status["key_log"].is_string(),
        );
        let expected = [(1_000_001, false), (1_000_002, true), (1_000_003, true)];
        let has_all = |alerts: Vec<Value>| {
            expected.iter().all(|&(sid, tls)| alerts.iter().any(|it| it["sid"] == sid && it["tls"] == tls))
        };
        self.check("the alerts reach the hub as JSON", holds_soon(|| self.office.alerts().map(has_all))?);
        Ok(())
    }

    pub(super) fn flood(&mut self, client: &Managed) -> Result<()> {
        self.progress.say("A client floods the server");
        let target = self.office.at_server(FLOODED_PORT);
        let (victim, bot) =
            (services::bind(&self.office.server, target)?, services::call(&client.host, target)?);
        let forwarded =
            || Ok::<_, anyhow::Error>(self.office.status()?["forwarded"].as_f64().unwrap_or_default());
        let before = forwarded()?;
        for burst in 0..FLOOD_PACKETS {
            bot.send(&[0x55; 512])?;
            if burst % 20 == 0 {
                thread::sleep(Duration::from_millis(2));
            }
        }
        let (is_usable, arrived) = (self.reaches(&client.host)?, services::drain(&victim) as f64);
        let (at_hub, stopped) =
            (forwarded()? - before, client.status()?["dropped"]["repeated"].as_f64().unwrap_or_default());
        self.figures.extend([
            ("flood_packets", FLOOD_PACKETS as f64),
            ("flood_stopped_at_source", stopped),
            ("flood_arrived", arrived),
        ]);
        self.check(
            "a flood is stopped at its source, before the hub",
            arrived > 0.0 && stopped > 4.0 * at_hub && at_hub >= arrived,
        );
        self.check("the flooding host's other traffic passes", is_usable);
        Ok(())
    }

    pub(super) fn between_clients(&mut self, [alice, bob]: &[Managed; 2]) -> Result<()> {
        self.progress.say("From client to client");
        let _echo = Service::start(&bob.host, GOSSIP_PORT, <[u8]>::to_vec)?;
        let caller =
            services::call(&alice.host, SocketAddr::new(bob.address(self.office.family)?, GOSSIP_PORT))?;
        let raised = || -> Result<u64> {
            [alice, bob].iter().map(|it| Ok(it.status()?["alerts"].as_u64().unwrap_or(0))).sum()
        };
        let before = raised()?;
        caller.send(b"gossip")?;
        let is_echoed = holds_soon(|| Ok(caller.recv(&mut [0; 64]).is_ok()))?;
        self.check(
            "between two clients, a datagram and its echo are each inspected once",
            is_echoed && raised()? == before + 2,
        );
        Ok(())
    }
}
