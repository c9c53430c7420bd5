//! A TPM from swtpm, for trials, demos and tests. Its evidence is always `simulated`.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::{Error, files};

const SOCKET: &str = "tpm.sock";
const PATIENCE: Duration = Duration::from_secs(60);

/// A running swtpm, which ends when this is dropped.
pub struct Simulator {
    process: Child,
    folder: PathBuf,
}

impl Simulator {
    /// The file in a simulator's folder that goes into a policy's `tpm_simulators`.
    pub const ROOTS: &str = "roots.pem";

    /// Boots the TPM in `folder`. If there is none, it makes one, with a certificate from the authority in `maker`,
    /// which it also makes if need be. Simulators may share a maker.
    pub fn start(folder: &Path, maker: &Path) -> Result<Self, Error> {
        let mut command = Self::command(folder, maker)?;
        let process = command.stdin(Stdio::null()).spawn().map_err(not_started("swtpm"))?;
        let (mut simulator, began) = (Self { process, folder: folder.into() }, Instant::now());
        while UnixStream::connect(simulator.socket()).is_err() {
            if began.elapsed() > PATIENCE || !matches!(simulator.process.try_wait(), Ok(None)) {
                return Err(files::failed(&simulator.socket())(io::Error::other(
                    "swtpm did not start: see swtpm.log",
                )));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(simulator)
    }

    /// Prepares the same, and returns the command that runs it.
    pub fn command(folder: &Path, maker: &Path) -> Result<Command, Error> {
        let fail = files::failed(folder);
        if UnixStream::connect(folder.join(SOCKET)).is_ok() {
            return Err(fail(io::Error::other("this TPM is running already")));
        }
        if !folder.join(Self::ROOTS).exists() {
            manufacture(folder, maker)?;
        }
        let mut command = Command::new("swtpm");
        // Names relative to the folder need no escaping. tpm2-tools looks for the control socket beside the other.
        command.current_dir(folder).args(["socket", "--tpm2", "--tpmstate", "dir=.,mode=0600"]);
        command.args(["--server", &format!("type=unixio,path={SOCKET},mode=0600")]);
        command.args(["--ctrl", &format!("type=unixio,path={SOCKET}.ctrl,mode=0600")]);
        command.args(["--flags", "not-need-init,startup-clear", "--log", "file=swtpm.log,truncate"]);
        Ok(command)
    }

    pub fn socket_in(folder: &Path) -> PathBuf {
        folder.join(SOCKET)
    }

    pub fn socket(&self) -> PathBuf {
        Self::socket_in(&self.folder)
    }

    pub fn roots(&self) -> PathBuf {
        self.folder.join(Self::ROOTS)
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

fn manufacture(folder: &Path, maker: &Path) -> Result<(), Error> {
    let made = |path: &Path| {
        fs::create_dir_all(path).and_then(|()| path.canonicalize()).map_err(files::failed(path))
    };
    let (folder, maker) = (made(folder)?, made(maker)?);
    let write = |name, text: &[u8]| fs::write(folder.join(name), text).map_err(files::failed(&folder));
    let paths =
        [("statedir", ""), ("signingkey", "key.pem"), ("issuercert", "issuer.pem"), ("certserial", "serial")];
    let paths = paths.map(|(key, name)| format!("{key} = {}\n", maker.join(name).display()));
    write("maker.conf", paths.concat().as_bytes())?;
    let tool = "create_certs_tool = swtpm_localca\ncreate_certs_tool_options = /dev/null\n";
    write("setup.conf", format!("{tool}create_certs_tool_config = maker.conf\n").as_bytes())?;

    let _turn =
        File::open(&maker).and_then(|maker| maker.lock().map(|()| maker)).map_err(files::failed(&maker))?;
    let output = Command::new("swtpm_setup")
        .current_dir(&folder)
        .args([
            "--tpm2",
            "--tpmstate",
            ".",
            "--config",
            "setup.conf",
            "--create-ek-cert",
            "--pcr-banks",
            "sha256",
        ])
        .output()
        .map_err(not_started("swtpm_setup"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        return Err(files::failed(&folder)(io::Error::other(format!("swtpm_setup failed: {}", said.trim()))));
    }
    write(Simulator::ROOTS, &files::read(&maker.join("issuer.pem"))?)
}

fn not_started(program: &'static str) -> impl Fn(io::Error) -> Error {
    move |error| {
        let cause = format!("{error}; Debian has it in the packages swtpm and swtpm-tools");
        weir_text::Diagnostic::of_file(program, cause).into()
    }
}
