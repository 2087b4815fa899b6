//! Ed25519 signatures of evidence. Keys are PEM files as `openssl` reads and writes them.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use pem::{EncodeConfig, LineEnding, Pem};
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::bad_input;
use toolkit_store::{self as store, atomic, log};

pub const FILE: &str = "evidence.sig";

/// One of RFC 8410's encodings.
struct KeyFormat {
    label: &'static str,
    /// The DER is these bytes, and then the key's 32.
    prefix: &'static [u8],
}

const PRIVATE: KeyFormat = KeyFormat {
    label: "PRIVATE KEY",
    prefix: b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20",
};
const PUBLIC: KeyFormat =
    KeyFormat { label: "PUBLIC KEY", prefix: b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00" };

impl KeyFormat {
    fn der(&self, key: &[u8]) -> Vec<u8> {
        [self.prefix, key].concat()
    }

    fn encode(&self, key: &[u8]) -> String {
        let block = Pem::new(self.label, self.der(key));
        pem::encode_config(&block, EncodeConfig::new().set_line_ending(LineEnding::LF))
    }

    fn decode(&self, text: &str) -> Option<[u8; 32]> {
        let block = pem::parse(self.tidy_block(text)?).ok()?;
        block.contents().strip_prefix(self.prefix)?.try_into().ok()
    }

    /// The first block with this label, alone and without white space. `pem` would refuse a pasted key for a blank
    /// line, which it takes for the end of headers, for a clipped last line, or for a damaged block beside it.
    fn tidy_block(&self, text: &str) -> Option<String> {
        let begin = format!("-----BEGIN {}-----", self.label);
        let (_, rest) = text.split_once(&begin)?;
        let (body, _) = rest.split_once("-----")?;
        let body: String = body.split_whitespace().collect();
        Some(format!("{begin}{body}-----END {}-----", self.label))
    }
}

fn read_key<T>(path: &Path, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
    let help = "give an Ed25519 key in PEM, without a passphrase, such as a colleague's signing.pub.pem";
    let bytes = store::read(path).map_err(|error| bad_input(format!("{error:#}"), help))?;
    let text = String::from_utf8_lossy(&bytes);
    parse(&text).ok_or_else(|| bad_input(format!("{} is not such a key", path.display()), help))
}

pub struct Signer(Ed25519KeyPair);

#[derive(Clone)]
pub struct PublicKey(Vec<u8>);

impl Signer {
    pub fn path() -> PathBuf {
        if let Some(path) = store::env("TOOLKIT_KEY") {
            return path.into();
        }
        let config = match store::env("XDG_CONFIG_HOME") {
            Some(config) => PathBuf::from(config),
            None => std::env::home_dir().unwrap_or_default().join(".config"),
        };
        config.join("toolkit/signing.pem")
    }

    fn parse(text: &str) -> Option<Self> {
        let seed = PRIVATE.decode(text)?;
        Ed25519KeyPair::from_seed_unchecked(&seed).ok().map(Self)
    }

    pub fn existing() -> Result<Option<Self>> {
        let path = Self::path();
        if !path.exists() {
            return Ok(None);
        }
        read_key(&path, Self::parse).map(Some)
    }

    /// Makes the key on first use.
    pub fn own() -> Result<Self> {
        let path = std::path::absolute(Self::path())?;
        if !path.exists() {
            Self::create(&path).with_context(|| {
                format!("cannot make the signing key {}; TOOLKIT_KEY names another place", path.display())
            })?;
        }
        read_key(&path, Self::parse)
    }

    fn create(path: &Path) -> Result<()> {
        let folder = path.parent().context("it has no folder")?;
        let mut seed = [0; 32];
        SystemRandom::new().fill(&mut seed).map_err(|_| anyhow!("the system gave no random bytes"))?;
        std::fs::create_dir_all(folder)?;
        // A temporary file has mode 0600 from the start.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(PRIVATE.encode(&seed).as_bytes())?;
        file.as_file().sync_all()?;
        // Of two runs that both make a key, the first to name its file wins.
        if file.persist_noclobber(path).is_err() {
            return Ok(());
        }
        let public = read_key(path, Self::parse)?.public();
        let public_path = path.with_extension("pub.pem");
        atomic::write(&public_path, PUBLIC.encode(&public.0))?;
        log::info(format_args!(
            "made the signing key {}; others verify your bundles with {}",
            path.display(),
            public_path.display()
        ));
        Ok(())
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().into())
    }

    pub fn sign(&self, bytes: &[u8]) -> Vec<u8> {
        self.0.sign(bytes).as_ref().into()
    }
}

/// Whose bundles are run.
#[derive(Clone)]
pub struct Trust {
    pub keys: Vec<PublicKey>,
    /// Whether a bundle that none of them signed is refused, and not just warned of.
    pub is_strict: bool,
}

impl Trust {
    /// Naming keys makes it strict. Without, a machine that only runs bundles needs no readable key of its own.
    pub fn of(named: &[PathBuf]) -> Result<Self> {
        let keys = PublicKey::trusted(named);
        let is_strict = !named.is_empty();
        Ok(Self { keys: if is_strict { keys? } else { keys.unwrap_or_default() }, is_strict })
    }
}

impl PublicKey {
    /// The user's own key, and those that they name. A key that merely came with a bundle is never among them.
    pub fn trusted(named: &[PathBuf]) -> Result<Vec<Self>> {
        let own = Signer::existing()?;
        let mut keys = Vec::new();
        for path in named {
            keys.push(read_key(path, Self::parse)?);
        }
        if let Some(own) = own {
            keys.push(own.public());
        }
        Ok(keys)
    }

    /// A private key stands for its public half.
    fn parse(text: &str) -> Option<Self> {
        match PUBLIC.decode(text) {
            Some(key) => Some(Self(key.into())),
            None => Signer::parse(text).map(|signer| signer.public()),
        }
    }

    /// As the body of its PEM file.
    pub fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(PUBLIC.der(&self.0))
    }

    pub fn from_base64(text: &str) -> Option<Self> {
        Some(Self(BASE64_STANDARD.decode(text).ok()?.strip_prefix(PUBLIC.prefix)?.into()))
    }

    /// The SHA-256 of the key in DER.
    pub fn fingerprint(&self) -> Digest {
        Digest::of(PUBLIC.der(&self.0))
    }

    pub fn signed(&self, bytes: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.0).verify(bytes, signature).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: [u8; 32] = [7; 32];

    #[test]
    fn keys_are_written_as_openssl_writes_them() {
        let public = "MCowBQYDK2VwAyEABwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwc=";
        assert_eq!(
            PUBLIC.encode(&KEY),
            format!("-----BEGIN PUBLIC KEY-----\n{public}\n-----END PUBLIC KEY-----\n")
        );
        let private = "MC4CAQAwBQYDK2VwBCIEIAcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcH";
        assert_eq!(
            PRIVATE.encode(&KEY),
            format!("-----BEGIN PRIVATE KEY-----\n{private}\n-----END PRIVATE KEY-----\n")
        );
    }

    #[test]
    fn a_pasted_key_is_read_whatever_stands_around_it() {
        let text = PUBLIC.encode(&KEY);
        let pasted = [
            text.replace('\n', "\r\n"),
            text.replace('\n', "\n\n"),
            text.replace('\n', " "),
            text.replace("END PUBLIC KEY-----", ""),
            format!("Our key:\n-----BEGIN CERTIFICATE-----\n?\n-----END CERTIFICATE-----\n{text}Regards"),
        ];
        for text in pasted {
            assert_eq!(PUBLIC.decode(&text), Some(KEY), "{text}");
        }
    }

    #[test]
    fn a_key_of_another_kind_or_length_is_refused() {
        assert_eq!(PRIVATE.decode(&PUBLIC.encode(&KEY)), None);
        assert_eq!(PUBLIC.decode(&PUBLIC.encode(&KEY[1..])), None);
    }
}
