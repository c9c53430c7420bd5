//! The image that runs an attested sender's module. It has no network and no disk, only a serial port to its host.

use std::convert::Infallible;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use weir_module::Home;

use crate::machine;

/// The port reads as ended while no agent is connected.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Each agent that connects gets a new module, which has to attest. Returns only if the machine cannot be set up.
pub fn boot_module() -> Result<Infallible> {
    machine::start()?;
    let name = machine::wait_for(|| {
        Some(machine::entries("/sys/class/virtio-ports").first()?.file_name()?.to_owned())
    });
    let path = Path::new("/dev").join(name.context("there is no virtio serial port")?);
    let port =
        File::options().read(true).write(true).open(&path).with_context(|| path.display().to_string())?;
    tracing::info!("waiting for the agent");
    loop {
        weir_module::serve(&port, Home::Machine).unwrap_or_else(|error| tracing::info!("the agent: {error}"));
        std::thread::sleep(LOOK_EVERY);
    }
}
