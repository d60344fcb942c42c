//! From the contents of files to rustls's configuration.

use std::cmp::Reverse;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use rustls::crypto::ring::{self, cipher_suite};
use rustls::crypto::{CipherSuiteCommon, CryptoProvider};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig, SupportedCipherSuite, Tls13CipherSuite};

use super::x509::{Certificate, RevocationList};
use super::{Expiry, TlsConfig, TlsError, TlsPart, pem};

/// How many records one key protects. rustls would change an AES key after 2^24, which is three
/// minutes of small replies, and Linux drops the connection at a change. At this many records of
/// the largest size, an attacker's advantage is 2^-35 (Luykx and Paterson's bound, on which
/// RFC 8446, section 5.5, rests).
const RECORDS_PER_KEY: u64 = 1 << 36;

const DAMAGED: &str = "it is damaged, or of another kind; give X.509 in PEM or DER, not PKCS #12";

static SUITES: LazyLock<Vec<Tls13CipherSuite>> = LazyLock::new(|| {
    let suites = [
        cipher_suite::TLS13_AES_128_GCM_SHA256,
        cipher_suite::TLS13_AES_256_GCM_SHA384,
        cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
    ];
    let lasting = |suite: &Tls13CipherSuite| {
        let confidentiality_limit = suite.common.confidentiality_limit.max(RECORDS_PER_KEY);
        let common = CipherSuiteCommon { confidentiality_limit, ..suite.common };
        Tls13CipherSuite { common, quic: None, ..*suite }
    };
    suites.iter().filter_map(SupportedCipherSuite::tls13).map(lasting).collect()
});

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let cipher_suites = SUITES.iter().map(SupportedCipherSuite::Tls13).collect();
    #[allow(
        deprecated,
        reason = "the provider with a post-quantum exchange takes minutes to build"
    )]
    let usual = ring::default_provider();
    Arc::new(CryptoProvider { cipher_suites, ..usual })
});

pub(super) struct Loaded {
    pub config: Arc<ServerConfig>,
    pub verifier: Option<Arc<dyn ClientCertVerifier>>,
    pub own: Own,
    pub expiries: Vec<Expiry>,
}

/// The server's key and certificate.
#[derive(Clone)]
pub(super) struct Own {
    pub key: CertifiedKey,
    pub names: Vec<String>,
    expiries: Vec<Expiry>,
}

impl TlsPart {
    fn error(self, cause: impl ToString) -> TlsError {
        TlsError { part: self, cause: cause.to_string() }
    }

    fn certificates(
        self,
        file: &[u8],
    ) -> Result<Vec<(CertificateDer<'static>, Certificate)>, TlsError> {
        let all: Vec<CertificateDer<'static>> = pem::items(file).map_err(|it| self.error(it))?;
        let parse = |der: CertificateDer<'static>| Certificate::parse(&der).map(|it| (der, it));
        all.into_iter().map(parse).collect::<Option<_>>().ok_or_else(|| self.error(DAMAGED))
    }

    fn expiry(self, name: Option<&String>, time: SystemTime) -> Expiry {
        Expiry { part: self, name: name.cloned().unwrap_or_default(), time }
    }
}

impl Loaded {
    pub fn new(own: Own, files: &TlsConfig) -> Result<Self, TlsError> {
        let mut expiries = own.expiries.clone();
        let verifier = verifier(files, &mut expiries)?;
        let mut config = ServerConfig::builder_with_provider(Arc::clone(&PROVIDER))
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(|error| TlsPart::Certificate.error(error))?
            .with_client_cert_verifier(
                verifier.clone().unwrap_or_else(WebPkiClientVerifier::no_client_auth),
            )
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(own.key.clone())));
        // A client that offers none is served too, since Linux's does not.
        config.alpn_protocols = vec![b"sunrpc".to_vec()];
        // A resumed session would skip the check of its certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self { config: Arc::new(config), verifier, own, expiries })
    }
}

impl Own {
    /// The chain may be in any order. The certificate that fits the key is the server's.
    pub fn new(files: &TlsConfig, now: SystemTime) -> Result<Self, TlsError> {
        let part = TlsPart::Certificate;
        let mut chain = part.certificates(&files.certificate)?;
        let key = pem::key(&files.key).map_err(|cause| TlsPart::Key.error(cause))?;
        let key = PROVIDER.key_provider.load_private_key(key).map_err(|_| {
            TlsPart::Key
                .error("give an ECDSA key on P-256 or P-384, Ed25519, or RSA of 2048 to 4096 bits")
        })?;
        let fits = |(der, _): &(CertificateDer<'static>, _)| {
            CertifiedKey::new(vec![der.clone()], Arc::clone(&key)).keys_match().is_ok()
        };
        let own = chain.iter().position(fits).ok_or_else(|| {
            part.error(
                "it is not the key's, or is of X.509 version 1; give the key's own, of version 3",
            )
        })?;
        chain[..=own].rotate_right(1);

        let own = &chain[0].1;
        if now > own.not_after {
            return Err(part.error("it has expired; renew it, as with `pacenfs tls init --renew`"));
        } else if now < own.not_before {
            return Err(part.error("it is not valid yet; check this machine's clock"));
        }
        let addresses = own.addresses.iter().map(ToString::to_string);
        let mut names = Vec::from_iter(own.host_names.iter().cloned().chain(addresses));
        if names.is_empty() {
            names.extend(own.common_name.clone());
        }
        let expiries = Vec::from_iter(chain.iter().map(|(_, it)| {
            part.expiry(it.common_name.as_ref().or(it.host_names.first()), it.not_after)
        }));
        let key = CertifiedKey::new(chain.into_iter().map(|(der, _)| der).collect(), key);
        Ok(Self { key, names, expiries })
    }
}

fn verifier(
    files: &TlsConfig,
    expiries: &mut Vec<Expiry>,
) -> Result<Option<Arc<dyn ClientCertVerifier>>, TlsError> {
    let part = TlsPart::Authority;
    let authorities = files.authorities.as_ref().map(|file| part.certificates(file)).transpose()?;
    let (mut roots, mut subjects) = (RootCertStore::empty(), Vec::new());
    for (der, authority) in authorities.into_iter().flatten() {
        roots.add(der).map_err(|_| part.error(DAMAGED))?;
        expiries.push(part.expiry(authority.common_name.as_ref(), authority.not_after));
        subjects.push(authority.subject);
    }
    let lists = match &files.revocation_lists {
        Some(file) => revocation_lists(file, subjects, expiries)?,
        None => Vec::new(),
    };
    if roots.is_empty() {
        return Ok(None);
    }
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&PROVIDER))
        .allow_unauthenticated()
        .with_crls(lists)
        // An authority that has revoked nothing needs no list.
        .allow_unknown_revocation_status()
        .build();
    verifier.map(Some).map_err(|error| {
        TlsPart::RevocationList.error(format!(
            "{error}; give a complete list of version 2, which `openssl ca` makes if it has a \
             `crlnumber` file"
        ))
    })
}

/// The newest list of each authority, since rustls reads only the first.
fn revocation_lists(
    file: &[u8],
    authorities: Vec<Vec<u8>>,
    expiries: &mut Vec<Expiry>,
) -> Result<Vec<CertificateRevocationListDer<'static>>, TlsError> {
    let (part, mut lists) = (TlsPart::RevocationList, Vec::new());
    for der in pem::items::<CertificateRevocationListDer<'_>>(file).map_err(|it| part.error(it))? {
        let list = RevocationList::parse(&der).ok_or_else(|| part.error(DAMAGED))?;
        // It would revoke nothing, and no one would notice.
        if !authorities.contains(&list.issuer) {
            return Err(
                part.error("its issuer is not among the clients' authorities; add it there")
            );
        }
        lists.push((der, list));
    }
    // Of two from the same second, the later in the file.
    lists.reverse();
    lists.sort_by_key(|(_, list)| (list.issuer.clone(), Reverse(list.this_update)));
    lists.dedup_by(|(_, one), (_, other)| one.issuer == other.issuer);
    let due =
        |list: &RevocationList| Some(part.expiry(list.issuer_name.as_ref(), list.next_update?));
    expiries.extend(lists.iter().filter_map(|(_, list)| due(list)));
    Ok(lists.into_iter().map(|(der, _)| der).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_suite_changes_its_key_within_a_week_of_100_000_replies_a_second() {
        assert_eq!(SUITES.len(), 3);
        for suite in SUITES.iter() {
            assert!(suite.common.confidentiality_limit > 7 * 86_400 * 100_000, "{suite:?}");
        }
    }
}
