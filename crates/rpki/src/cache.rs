//! Reads a validator's cache, where `rsync://HOST/PATH` is the file `HOST/PATH`, and anchors are in `ta/NAME/`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::Reason::{Incomplete, Malformed, Oversized};
use crate::certificate::{Certificate, Issuer, Role};
use crate::checklist::Envelope;
use crate::crl::Crl;
use crate::{Holding, MAX_FILE_BYTES, Proof, Refusal, TrustAnchor};

const MAX_URI_BYTES: usize = 2048;
const MAX_ANCHOR_FILES: usize = 64;

impl Proof {
    /// Collects the checklist's issuers and their revocation lists. It does not validate them.
    pub fn gather(checklist: Vec<u8>, cache: &Path) -> Result<Self, Refusal> {
        let mut proof = Self { checklist: checklist.clone(), ..Self::default() };
        let signer = Envelope::parse(&checklist)?.signer;
        let cache = Cache::open(cache)?;
        cache.climb(&signer, &cache.anchors(), &mut proof).map(|()| proof)
    }

    /// Like [`Self::verify`], where the revocation lists that this cache has for the path count too.
    pub fn verify_beside(
        &self,
        cache: &Path,
        anchors: &[TrustAnchor],
        now_unix: u64,
    ) -> Result<Holding, Refusal> {
        let cache = Cache::open(cache).ok();
        self.verify_with(anchors, now_unix, |issuer| {
            let cache = cache.as_ref()?;
            let read = cache.read(&cache.locate(issuer.crl_uri, ".crl").ok()?);
            // One that is too large fails the proof, where an older one might pass.
            Some(read).filter(|read| read.as_ref().err().is_none_or(|refusal| refusal.reason == Oversized))
        })
    }
}

struct Cache {
    /// Without links.
    root: PathBuf,
}

impl Cache {
    fn open(folder: &Path) -> Result<Self, Refusal> {
        Ok(Self { root: folder.canonicalize().map_err(unreadable(folder))? })
    }

    /// The limits of a proof end a circle of issuers.
    fn climb(&self, subject: &Certificate, anchors: &[PathBuf], proof: &mut Proof) -> Result<(), Refusal> {
        let Some(wanted) = subject.issuer else { return Ok(()) };
        let (path, der) = self.issuer(wanted, anchors).map_err(|refusal| refusal.of(subject))?;
        let issuer = Certificate::parse(&der, Role::Authority).map_err(|error| error.of(path.display()))?;
        let detail = format_args!("{subject}: {} has another key than its issuer's", path.display());
        Incomplete.unless(issuer.key_id == wanted.key_id, detail)?;

        let path = self.locate(wanted.crl_uri, ".crl").map_err(|refusal| refusal.of(subject))?;
        let crl = self.read(&path)?;
        Crl::parse(&crl).map_err(|refusal| refusal.of(path.display()))?;
        proof.certificates.push(der.clone());
        proof.crls.push(crl);
        proof.check_size()?;
        self.climb(&issuer, anchors, proof)
    }

    fn issuer(&self, wanted: Issuer, anchors: &[PathBuf]) -> Result<(PathBuf, Vec<u8>), Refusal> {
        for path in anchors {
            if let Ok(der) = self.read(path)
                && Certificate::parse(&der, Role::Authority).is_ok_and(|root| root.key_id == wanted.key_id)
            {
                return Ok((path.clone(), der));
            }
        }
        let path = self.locate(wanted.certificate_uri, ".cer")?;
        self.read(&path).map(|der| (path, der))
    }

    /// rpki-client files an anchor under the name of its TAL, which no certificate tells.
    fn anchors(&self) -> Vec<PathBuf> {
        let entries = |folder: PathBuf| {
            fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
                .take(MAX_ANCHOR_FILES)
        };
        entries(self.root.join("ta")).flat_map(entries).take(MAX_ANCHOR_FILES).collect()
    }

    fn locate(&self, uri: &str, ending: &str) -> Result<PathBuf, Refusal> {
        let path = uri.split_once("://").map_or("", |(_, path)| path);
        let is_plain = |part: &str| {
            !part.is_empty() && !part.starts_with('.') && part.bytes().all(|byte| byte.is_ascii_graphic())
        };
        let is_safe = uri.len() <= MAX_URI_BYTES && path.ends_with(ending) && path.split('/').all(is_plain);
        let uri = weir_text::quote(uri);
        Malformed.unless(is_safe, format_args!("{uri} is not the plain URI of a {ending} file"))?;
        Ok(self.root.join(path))
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>, Refusal> {
        let real = path.canonicalize().map_err(unreadable(path))?;
        let is_inside = real.starts_with(&self.root) && real.is_file();
        Incomplete
            .unless(is_inside, format_args!("{}: it is not a file within the cache", path.display()))?;
        weir_text::input::file(&real, MAX_FILE_BYTES as u64).map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => Oversized.because(error).of(path.display()),
            _ => unreadable(path)(error),
        })
    }
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> Refusal {
    move |error| Incomplete.because(error).of(path.display())
}
