//! SSH signatures of a node's reports, as `ssh-keygen -Y` makes and checks them.

use anyhow::Result;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey, PublicKey, SshSig};

const NAMESPACE: &str = "holdfast-report";
const PEM_WIDTH: usize = 70;

pub struct Signer {
    key: PrivateKey,
    /// As in `authorized_keys`, with no comment.
    pub public: String,
}

impl Signer {
    pub(super) fn from_seed(seed: &[u8; 32]) -> Result<Self> {
        let key = PrivateKey::from(Ed25519Keypair::from_seed(seed));
        Ok(Self { public: key.public_key().to_openssh()?, key })
    }

    /// One line of base64. The same text always gets the same signature.
    pub fn sign(&self, text: &str) -> Result<String> {
        let pem = self.key.sign(NAMESPACE, HashAlg::Sha512, text.as_bytes())?.to_pem(LineEnding::LF)?;
        Ok(pem.lines().filter(|line| !line.starts_with('-')).collect())
    }
}

/// The public key that made `signature`, if it is one of `text`. Whose key that is, the caller must know.
pub fn signer_of(text: &str, signature: &str) -> Option<String> {
    let lines = signature.as_bytes().chunks(PEM_WIDTH).collect::<Vec<_>>().join(&b'\n');
    let pem = [b"-----BEGIN SSH SIGNATURE-----\n", &lines[..], b"\n-----END SSH SIGNATURE-----\n"].concat();
    let signature = SshSig::from_pem(pem).ok()?;
    let key = PublicKey::from(signature.public_key().clone());
    key.key_data().ed25519()?;
    key.verify(NAMESPACE, text.as_bytes(), &signature).ok()?;
    key.to_openssh().ok()
}
