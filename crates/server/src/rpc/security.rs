//! What a server has for TLS and Kerberos.

use std::net::SocketAddr;
use std::sync::Arc;

use super::gss::{Gss, Kerberos};
use super::tls::{Expiry, Tls};
use crate::export::{Expected, Proof};

#[derive(Default)]
pub(crate) struct Security {
    pub(super) tls: Option<Tls>,
    pub(super) gss: Option<Arc<Gss>>,
    pub refusals: Refusals,
}

type Hook = dyn Fn(SocketAddr, &'static str, Option<&Proof>) + Send + Sync;

/// Whom to tell that a client was turned away: by which of the two, and what it had proved before.
#[derive(Clone, Default)]
pub(crate) struct Refusals(Option<Arc<Hook>>);

impl Refusals {
    pub fn new(
        hook: impl Fn(SocketAddr, &'static str, Option<&Proof>) + Send + Sync + 'static,
    ) -> Self {
        Self(Some(Arc::new(hook)))
    }

    pub(super) fn tell(&self, client: SocketAddr, mechanism: &'static str, proof: Option<&Proof>) {
        self.0.iter().for_each(|hook| hook(client, mechanism, proof));
    }
}

/// The state of TLS and Kerberos.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SecurityStats {
    /// When each certificate and revocation list runs out.
    pub expiries: Vec<Expiry>,
    /// Connections closed for a failed handshake, a certificate, or an altered message.
    pub refused_tls_connections: u64,
    /// The Kerberos contexts that are kept.
    pub kerberos_contexts: usize,
    /// Tickets that were refused, and calls that were altered or replayed.
    pub refused_kerberos_calls: u64,
}

impl Security {
    pub fn new(tls: Option<Tls>, kerberos: Option<Kerberos>, refusals: Refusals) -> Self {
        Self { tls, gss: kerberos.map(|it| Arc::new(Gss::new(it, refusals.clone()))), refusals }
    }

    pub fn tls(&self) -> Option<&Tls> {
        self.tls.as_ref()
    }

    pub(super) fn expected(&self) -> Expected {
        Expected { tls: self.tls.is_some(), kerberos: self.gss.is_some() }
    }

    pub fn stats(&self) -> SecurityStats {
        SecurityStats {
            expiries: self.tls.iter().flat_map(Tls::expiries).collect(),
            refused_tls_connections: self.tls.as_ref().map_or(0, Tls::refused),
            kerberos_contexts: self.gss.as_deref().map_or(0, Gss::contexts),
            refused_kerberos_calls: self.gss.as_deref().map_or(0, Gss::refused),
        }
    }
}
