//! Claims, refusals, and a running swtpm.

use std::fmt::Debug;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tempfile::TempDir;
use weir_attest::tpm::{Authority, Simulator, Tpm};
use weir_attest::{
    Attester, Base64, Claim, Context, Error, Key, Level, Nonce, Policy, Reason, Refusal, Role, Roots, Source,
    files,
};

pub(crate) const DAY: u64 = 86_400;

pub(crate) struct Machine {
    simulator: Option<Simulator>,
    folder: TempDir,
    maker: Arc<TempDir>,
}

pub(crate) fn claim() -> Claim {
    Claim { role: Role::Gate, nonce: Nonce::fresh(), key: Key::generate().public() }
}

/// Making its RSA keys takes most of a second, so machines share it. It goes with the last of them.
fn maker() -> Arc<TempDir> {
    static SHARED: Mutex<Weak<TempDir>> = Mutex::new(Weak::new());
    let mut shared = SHARED.lock().unwrap();
    let maker = shared.upgrade().unwrap_or_else(|| Arc::new(TempDir::new().unwrap()));
    *shared = Arc::downgrade(&maker);
    maker
}

pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

pub(crate) fn sha256(bytes: &[u8]) -> [u8; 32] {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().try_into().unwrap()
}

pub(crate) fn lenient() -> Policy {
    Policy { any_measurement: true, ..Policy::default() }
}

#[track_caller]
pub(crate) fn reason<T: Debug>(outcome: Result<T, impl Into<Error>>) -> Reason {
    match outcome.map_err(Into::into) {
        Err(Error::Refused(Refusal { reason, .. })) => reason,
        other => panic!("not refused: {other:?}"),
    }
}

/// For each byte, a copy with one of its bits flipped.
pub(crate) fn flips(bytes: &[u8]) -> impl Iterator<Item = (usize, Vec<u8>)> {
    (0..bytes.len()).map(|at| {
        let mut flipped = bytes.to_vec();
        flipped[at] ^= 1 << (at % 8);
        (at, flipped)
    })
}

impl Machine {
    pub(crate) fn new() -> Self {
        let mut machine = Self { simulator: None, folder: TempDir::new().unwrap(), maker: maker() };
        machine.reboot();
        machine
    }

    pub(crate) fn reboot(&mut self) {
        self.simulator = None;
        self.simulator = Some(Simulator::start(self.folder.path(), self.maker.path()).unwrap());
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn tpm(&self) -> Tpm {
        Tpm::open(&self.socket()).unwrap()
    }

    pub(crate) fn roots(&self) -> Roots {
        files::read_as(&self.path(Simulator::ROOTS), Roots::parse).unwrap()
    }

    /// Above the issuer of its endorsement certificate.
    pub(crate) fn makers_root(&self) -> Roots {
        files::read_as(&self.maker.path().join("swtpm-localca-rootca-cert.pem"), Roots::parse).unwrap()
    }

    pub(crate) fn policy(&self) -> Policy {
        Policy { lowest_level: Level::Simulated, tpm_simulators: self.roots(), ..lenient() }
    }

    pub(crate) fn measure(&self, program: &str) -> bool {
        self.tpm().measure(14, &sha256(program.as_bytes()), program, &self.path("log")).unwrap()
    }

    /// With the log, if anything was measured.
    pub(crate) fn attester(&self) -> Attester {
        let mut source = Source::tpm(&self.socket());
        if let Source::Tpm { event_logs, .. } = &mut source {
            event_logs.extend(Some(self.path("log")).filter(|log| log.exists()));
        }
        Attester::new(source)
    }

    /// Has a new authority certify the attestation key for a day, and makes the policy trust that authority.
    pub(crate) fn enrolled(&self, policy: &mut Policy) -> Attester {
        let authority = Authority::new(Key::generate());
        policy.tpm_authorities = Roots::parse(authority.root().unwrap().as_bytes()).unwrap();
        let endorsed = self.tpm().identity("").unwrap().check(policy, &Context::at(now())).unwrap();
        let enrolment = authority.certify(&endorsed, now(), Duration::from_secs(DAY)).unwrap();
        let certificate = enrolment.open(&mut self.tpm(), "").unwrap();
        Attester { collateral: vec![Base64(certificate.into())], ..self.attester() }
    }

    /// Runs one of tpm2-tools in the machine's folder, and unloads what it leaves behind.
    pub(crate) fn tool(&self, line: &str) -> bool {
        let run = |line: &str| {
            let mut words = line.split_whitespace();
            let mut command = Command::new(words.next().unwrap());
            command.env("TPM2TOOLS_TCTI", format!("swtpm:path={}", self.socket().display()));
            let output = command.args(words).current_dir(&self.folder).output().expect(line);
            eprint!("{}", String::from_utf8_lossy(&output.stderr));
            output.status.success()
        };
        let succeeded = run(line);
        assert!(run("tpm2_flushcontext --transient-object"));
        succeeded
    }

    pub(crate) fn socket(&self) -> PathBuf {
        Simulator::socket_in(self.folder.path())
    }
}
