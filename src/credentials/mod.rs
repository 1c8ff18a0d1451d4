//! What the adapters prove themselves with: certificates, and secrets that may change while the process runs.

use std::error::Error;

use native_tls::{Certificate, Identity, TlsConnector};

use crate::config::read_text;
use crate::config::scalars::{File, Secret};
use crate::config::spec::TlsFiles;

/// The secret in `file` as it is now, or else the one that the config gave.
pub fn current_secret(given: Option<&Secret>, file: Option<&File>) -> Option<String> {
    // A file that is being replaced may be missing for a moment, and then the old secret is the best guess.
    let fresh = file.and_then(|file| read_text(&file.0, 1 << 20).ok());
    fresh.map(|text| text.trim_end_matches('\n').into()).or_else(|| Some(given?.0.clone()))
}

#[derive(Default)]
pub struct Certificates {
    /// In DER. With `None`, the system's are trusted.
    pub authorities: Option<Vec<Vec<u8>>>,
    pub identity: Option<ClientIdentity>,
}

/// Both are in PEM, and the key is PKCS #8.
pub struct ClientIdentity {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
}

impl ClientIdentity {
    /// The archive has an empty password.
    pub fn to_pkcs12(&self) -> Result<Vec<u8>, String> {
        let build = || {
            let mut chain = openssl::x509::X509::stack_from_pem(&self.chain)?.into_iter();
            let (mut archive, mut issuers) =
                (openssl::pkcs12::Pkcs12::builder(), openssl::stack::Stack::new()?);
            if let Some(own) = chain.next() {
                archive.cert(&own);
            }
            chain.try_for_each(|issuer| issuers.push(issuer))?;
            archive
                .pkey(&*openssl::pkey::PKey::private_key_from_pem(&self.key)?)
                .ca(issuers)
                .build2("")?
                .to_der()
        };
        build().map_err(unusable)
    }
}

pub fn unusable(error: impl std::fmt::Display) -> String {
    format!("its TLS files are unusable: {error}")
}

impl Certificates {
    pub fn read(files: &TlsFiles) -> Result<Self, String> {
        Self::parse(files).map_err(unusable)
    }

    fn parse(files: &TlsFiles) -> Result<Self, Box<dyn Error>> {
        let read =
            |file: &File| std::fs::read(&file.0).map_err(|error| format!("cannot read {file}: {error}"));
        let mut found = Self::default();
        if let Some(file) = &files.ca_file {
            let authorities = openssl::x509::X509::stack_from_pem(&read(file)?)?;
            found.authorities = Some(authorities.iter().map(|one| one.to_der()).collect::<Result<_, _>>()?);
        }
        if let Some((certificate, key)) = files.cert_file.as_ref().zip(files.key_file.as_ref()) {
            // An empty passphrase makes an encrypted key fail, where OpenSSL would otherwise prompt.
            let key = openssl::pkey::PKey::private_key_from_pem_passphrase(&read(key)?, b"")?;
            found.identity =
                Some(ClientIdentity { chain: read(certificate)?, key: key.private_key_to_pem_pkcs8()? });
        }
        Ok(found)
    }

    pub fn connector(&self) -> Result<TlsConnector, String> {
        let mut builder = TlsConnector::builder();
        builder.disable_built_in_roots(self.authorities.is_some());
        for authority in self.authorities.iter().flatten() {
            builder.add_root_certificate(Certificate::from_der(authority).map_err(unusable)?);
        }
        if let Some(ClientIdentity { chain, key }) = &self.identity {
            builder.identity(Identity::from_pkcs8(chain, key).map_err(unusable)?);
        }
        builder.build().map_err(unusable)
    }
}
