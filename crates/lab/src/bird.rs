//! Stock BIRD 2 on a lab host.

use anyhow::{Context, Result};

use crate::{Host, Process};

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

    /// What `birdc` answers.
    pub fn ask(&self, command: &str) -> Result<String> {
        self.host.run(&format!("birdc -s {} {command}", self.host.path("bird.ctl").display()))
    }
}
