//! Stock BIRD 2 on a lab host.

use anyhow::{Context, Result};

use crate::patience::wait_until;
use crate::{Family, Host, Port, Process};

/// A running BIRD. Dropping it kills it.
#[derive(Debug)]
pub struct Bird {
    pub process: Process,
    host: Host,
}

impl Bird {
    /// Waits until BIRD has read `config` and runs.
    pub fn start(host: &Host, config: &str) -> Result<Self> {
        let file = host.write("bird.conf", format!("log stderr all;\n{config}").as_bytes())?;
        let mut command = host.command("bird");
        command.arg("-f").arg("-c").arg(file).arg("-s").arg(host.path("bird.ctl"));
        let process = Process::spawn(&format!("BIRD on lab host {}", host.name()), &mut command);
        let mut process = process.context("BGP in the lab needs the package bird2")?;
        process.wait_for(&["Started"])?;
        Ok(Self { process, host: host.clone() })
    }

    /// The options of a BGP session between two ports, each with its AS. BIRD's own settings would wait for seconds
    /// before it begins, and for minutes after it has failed.
    pub fn session((own, own_as): (&Port, u32), (peer, peer_as): (&Port, u32), family: Family) -> String {
        let [own, peer] = [own, peer].map(|port| port.address.ip(family));
        format!(
            "local {own} as {own_as}; neighbor {peer} as {peer_as};
             connect delay time 1; connect retry time 1; error wait time 1,1;"
        )
    }

    pub(crate) fn wait_for_sessions(&self, count: usize) -> Result<()> {
        wait_until("the BGP sessions are up", || {
            Ok(self.ask("show protocols")?.matches("Established").count() == count)
        })
    }

    /// What `birdc` answers.
    pub fn ask(&self, command: &str) -> Result<String> {
        self.host.run(&format!("birdc -s {} {command}", self.host.path("bird.ctl").display()))
    }
}
