//! Ed25519 signatures of evidence. Keys are PEM files as `openssl` reads and writes them.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use base64::prelude::*;
use ring::rand::SecureRandom;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use crate::error::bad_input;
use crate::log;
use crate::store::{self, Digest, atomic};

pub const FILE: &str = "evidence.sig";

/// RFC 8410's encodings are these bytes, and then the key's 32.
const PRIVATE: (&str, &[u8]) =
    ("PRIVATE KEY", b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20");
const PUBLIC: (&str, &[u8]) = ("PUBLIC KEY", b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00");

fn to_pem((label, start): (&str, &[u8]), key: &[u8]) -> String {
    format!(
        "-----BEGIN {label}-----\n{}\n-----END {label}-----\n",
        BASE64_STANDARD.encode([start, key].concat())
    )
}

fn from_pem((label, start): (&str, &[u8]), pem: &str) -> Option<[u8; 32]> {
    let (body, _) = pem.split_once(&format!("-----BEGIN {label}-----"))?.1.split_once("-----")?;
    BASE64_STANDARD
        .decode(body.split_whitespace().collect::<String>())
        .ok()?
        .strip_prefix(start)?
        .try_into()
        .ok()
}

fn read_key<T>(path: &Path, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
    let help = "give an Ed25519 key in PEM, without a passphrase, such as a colleague's signing.pub.pem";
    let bytes = store::read(path).map_err(|error| bad_input(format!("{error:#}"), help))?;
    parse(&String::from_utf8_lossy(&bytes))
        .ok_or_else(|| bad_input(format!("{} is not such a key", path.display()), help))
}

pub struct Signer(Ed25519KeyPair);

pub struct PublicKey(Vec<u8>);

impl Signer {
    pub fn path() -> PathBuf {
        let config = || {
            store::env("XDG_CONFIG_HOME")
                .map_or_else(|| std::env::home_dir().unwrap_or_default().join(".config"), PathBuf::from)
        };
        store::env("TOOLKIT_KEY").map_or_else(|| config().join("toolkit/signing.pem"), PathBuf::from)
    }

    fn parse(pem: &str) -> Option<Self> {
        Ed25519KeyPair::from_seed_unchecked(&from_pem(PRIVATE, pem)?).ok().map(Self)
    }

    pub fn existing() -> Result<Option<Self>> {
        let path = Self::path();
        path.exists().then(|| read_key(&path, Self::parse)).transpose()
    }

    /// Makes the key on first use. Of two runs that both do, the first to name its file wins.
    pub fn own() -> Result<Self> {
        let path = std::path::absolute(Self::path())?;
        let create = || -> Result<()> {
            let (folder, mut seed) = (path.parent().context("it has no folder")?, [0; 32]);
            ring::rand::SystemRandom::new()
                .fill(&mut seed)
                .map_err(|_| anyhow!("the system gave no random bytes"))?;
            std::fs::create_dir_all(folder)?;
            // A temporary file has mode 0600 from the start.
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(to_pem(PRIVATE, &seed).as_bytes()).and_then(|()| file.as_file().sync_all())?;
            if file.persist_noclobber(&path).is_ok() {
                let public = path.with_extension("pub.pem");
                atomic::write(&public, to_pem(PUBLIC, &read_key(&path, Self::parse)?.public().0))?;
                log::info(format_args!(
                    "made the signing key {}; others verify your bundles with {}",
                    path.display(),
                    public.display()
                ));
            }
            Ok(())
        };
        if !path.exists() {
            create().with_context(|| {
                format!("cannot make the signing key {}; TOOLKIT_KEY names another place", path.display())
            })?;
        }
        read_key(&path, Self::parse)
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().into())
    }

    pub fn sign(&self, bytes: &[u8]) -> Vec<u8> {
        self.0.sign(bytes).as_ref().into()
    }
}

impl PublicKey {
    /// The user's own key, and those that they name. A key that merely came with a bundle is never among them.
    pub fn trusted(named: &[PathBuf]) -> Result<Vec<Self>> {
        let parse = |pem: &str| {
            from_pem(PUBLIC, pem).map(|key| Self(key.into())).or_else(|| Some(Signer::parse(pem)?.public()))
        };
        named
            .iter()
            .map(|path| read_key(path, parse))
            .chain(Signer::existing()?.map(|own| Ok(own.public())))
            .collect()
    }

    /// The SHA-256 of the key in DER.
    pub fn fingerprint(&self) -> Digest {
        Digest::of([PUBLIC.1, &self.0].concat())
    }

    pub fn signed(&self, bytes: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.0).verify(bytes, signature).is_ok()
    }
}
