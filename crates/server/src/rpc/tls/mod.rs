//! The certificates for RPC over TLS (RFC 9289), and what they say of a client. The handshake and
//! the encrypted stream are in `net`.

mod loaded;
mod pem;
pub(crate) mod probe;
mod trouble;
mod x509;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;
use rustls::ServerConnection;
use rustls::pki_types::{CertificateDer, UnixTime};
use tracing::field::DebugValue;

use self::loaded::{Loaded, Own};
use self::x509::Certificate;
use super::peer::Peer;
use super::security::Refusals;
use crate::export::{Client, Proof};

/// The contents of the files that [`Tls`] is made from. Each may be PEM or DER, and PEM may hold
/// other things too, so one file can serve as both certificate and key.
#[derive(Clone, derive_more::Debug)]
#[debug("TlsConfig {{ .. }}")]
#[must_use]
pub struct TlsConfig {
    certificate: Vec<u8>,
    key: Vec<u8>,
    authorities: Option<Vec<u8>>,
    revocation_lists: Option<Vec<u8>>,
}

impl TlsConfig {
    /// The server's certificate, with any that lead to its authority, and its private key.
    pub fn new(certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        let (certificate, key) = (certificate.into(), key.into());
        Self { certificate, key, authorities: None, revocation_lists: None }
    }

    /// Asks clients for certificates, and trusts those that one of `authorities` has signed. The
    /// [rules](crate::Rule::channels) decide whether a client may do without.
    pub fn client_authorities(self, authorities: impl Into<Vec<u8>>) -> Self {
        Self { authorities: Some(authorities.into()), ..self }
    }

    /// Refuses the client certificates in these lists. Only each authority's newest list counts.
    pub fn revocation_lists(self, lists: impl Into<Vec<u8>>) -> Self {
        Self { revocation_lists: Some(lists.into()), ..self }
    }
}

/// One of the things in a [`TlsConfig`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum TlsPart {
    /// The server's certificate, or one that leads to its authority.
    #[display("the server's certificate")]
    Certificate,
    /// Its private key.
    #[display("the server's key")]
    Key,
    /// An authority that signs clients' certificates.
    #[display("the clients' authority")]
    Authority,
    /// A list of revoked certificates.
    #[display("the revocation list")]
    RevocationList,
}

/// Why a [`TlsConfig`] cannot be used. It says what to do, and never quotes a key.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot use {part}: {cause}")]
#[non_exhaustive]
pub struct TlsError {
    /// What is at fault.
    pub part: TlsPart,
    cause: String,
}

/// When something in a [`TlsConfig`] runs out. A revocation list stays in force all the same.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Expiry {
    /// What it is.
    pub part: TlsPart,
    /// Its common name, or that of a list's authority.
    pub name: String,
    /// The end of its validity, or when a list is due to be replaced.
    pub time: SystemTime,
}

impl Expiry {
    /// How long before an expiry warnings begin.
    pub const NOTICE: Duration = Duration::from_secs(30 * 86_400);
}

/// What a server needs for [TLS](crate::Builder::tls). Its clones share their certificates.
#[derive(Clone, derive_more::Debug)]
#[debug("Tls {{ .. }}")]
pub struct Tls(Arc<Shared>);

struct Shared {
    loaded: ArcSwap<Loaded>,
    reloads: AtomicU64,
    refused: AtomicU64,
}

impl Tls {
    /// Fails unless the certificate is valid now, and belongs to the key.
    pub fn new(config: &TlsConfig) -> Result<Self, TlsError> {
        let own = Own::new(config, SystemTime::now())?;
        let loaded = ArcSwap::from_pointee(Loaded::new(own, config)?);
        Ok(Self(Arc::new(Shared { loaded, reloads: 0.into(), refused: 0.into() })))
    }

    /// Takes new certificates and lists. Connections stay, but one whose certificate is no longer
    /// trusted is closed before its next call is read.
    ///
    /// If an authority or a list is faulty, nothing changes. If only the server's certificate or key
    /// is, the old pair stays and the rest is taken, so that no revocation is held up.
    pub fn reload(&self, config: &TlsConfig) -> Result<(), TlsError> {
        let new = Own::new(config, SystemTime::now());
        let own = new.clone().unwrap_or_else(|_| self.0.loaded.load().own.clone());
        self.0.loaded.store(Arc::new(Loaded::new(own, config)?));
        self.0.reloads.fetch_add(1, Release);
        new.map(drop)
    }

    /// The host names and addresses that clients can mount the server by.
    pub fn server_names(&self) -> Vec<String> {
        self.0.loaded.load().own.names.clone()
    }

    /// When each certificate and list runs out.
    pub fn expiries(&self) -> Vec<Expiry> {
        self.0.loaded.load().expiries.clone()
    }

    pub(crate) fn refused(&self) -> u64 {
        self.0.refused.load(Relaxed)
    }

    /// The server's end of a handshake.
    pub(crate) fn accept(
        &self,
        peer: &Peer,
        refusals: &Refusals,
    ) -> Result<(ServerConnection, Standing), rustls::Error> {
        // First, so that a reload during the handshake is noticed after it.
        let checked_at = self.0.reloads.load(Acquire);
        let connection = ServerConnection::new(Arc::clone(&self.0.loaded.load().config))?;
        let (tls, client, refusals) = (self.clone(), peer.client(), refusals.clone());
        Ok((connection, Standing { tls, client, refusals, checked_at, certified: None }))
    }
}

/// Whether one connection's client is still trusted.
pub(crate) struct Standing {
    tls: Tls,
    client: Client,
    refusals: Refusals,
    /// The count of reloads when its certificate was last verified.
    checked_at: u64,
    certified: Option<(Arc<Proof>, SystemTime)>,
}

impl Standing {
    /// What the finished handshake has proved.
    pub fn establish(
        &mut self,
        connection: &ServerConnection,
    ) -> Result<Arc<Proof>, rustls::Error> {
        let Some([own, ..]) = connection.peer_certificates() else {
            return Ok(Proof::of_tls(&self.client));
        };
        let own = Certificate::parse(own).ok_or(rustls::CertificateError::BadEncoding)?;
        let not_after = own.not_after;
        let proof = Proof::of_certificate(own.client_names());
        if not_after < SystemTime::now() + Expiry::NOTICE {
            tracing::warn!(
                client = %self.client.address,
                certificate = ?proof.names.first().map_or("", String::as_str),
                "a client's certificate expires within 30 days; give it a new one"
            );
        }
        self.certified = Some((Arc::clone(&proof), not_after));
        Ok(proof)
    }

    /// Verifies the client's certificate again if it may have stopped being valid.
    #[inline]
    pub fn check(&mut self, connection: &ServerConnection) -> Result<(), rustls::Error> {
        let Some((_, not_after)) = self.certified else { return Ok(()) };
        let reloads = self.tls.0.reloads.load(Acquire);
        if reloads != self.checked_at || SystemTime::now() > not_after {
            self.verify(connection.peer_certificates().unwrap_or_default())?;
            self.checked_at = reloads;
        }
        Ok(())
    }

    #[cold]
    fn verify(&self, chain: &[CertificateDer<'_>]) -> Result<(), rustls::Error> {
        let loaded = self.tls.0.loaded.load();
        let (Some(verifier), [own, rest @ ..]) = (&loaded.verifier, chain) else {
            return Err(rustls::CertificateError::UnknownIssuer.into());
        };
        verifier.verify_client_cert(own, rest, UnixTime::now()).map(drop)
    }

    /// Logs why a connection ends. Without an `error`, the client left during the handshake.
    pub fn report(&self, connection: &ServerConnection, error: Option<&rustls::Error>) {
        let cause = trouble::explain(&self.tls.0.loaded.load(), connection.server_name(), error);
        if !matches!(error, Some(rustls::Error::InvalidCertificate(_))) {
            return self.refuse(&cause);
        }
        // Each place in the code has its own limit on lines, so port scans do not hide these.
        let (client, certificate) = self.count_refusal();
        tracing::warn!(%client, certificate, "closed a TLS connection: {cause}");
    }

    pub fn refuse(&self, cause: &str) {
        let (client, certificate) = self.count_refusal();
        tracing::warn!(%client, certificate, "closed a TLS connection: {cause}");
    }

    /// Returns whom the log is to name.
    fn count_refusal(&self) -> (SocketAddr, Option<DebugValue<&String>>) {
        self.tls.0.refused.fetch_add(1, Relaxed);
        let proof = self.certified.as_ref().map(|(proof, _)| &**proof);
        self.refusals.tell(self.client.address, "TLS", proof);
        let name = proof.and_then(|proof| proof.names.first());
        (self.client.address, name.map(tracing::field::debug))
    }
}
