//! Why a TLS connection failed, and what to do about it.

use std::time::SystemTime;

use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, Error};

use super::TlsPart;
use super::loaded::Loaded;

/// `asked` is the name that the client called the server by. Without an `error`, it just left.
pub(super) fn explain(loaded: &Loaded, asked: Option<&str>, error: Option<&Error>) -> String {
    match error {
        Some(Error::InvalidCertificate(error)) => of_certificate(error),
        Some(Error::InvalidCertRevocationList(_)) => "the revocation list cannot be checked with \
            the client's authority; give the list that this authority signed"
            .into(),
        Some(Error::DecryptError) => {
            "a message was altered on its way; check the network, or mount again".into()
        }
        Some(Error::PeerIncompatible(reason)) => {
            format!("the client lacks what the server needs ({reason:?}); it must speak TLS 1.3")
        }
        Some(Error::AlertReceived(_)) | None => of_refusal_by_client(loaded, asked),
        Some(error) => format!("{error}; the client must speak RPC over TLS 1.3 (RFC 9289)"),
    }
}

fn of_certificate(error: &CertificateError) -> String {
    use CertificateError as E;
    let trouble = match error {
        E::Expired | E::ExpiredContext { .. } => {
            "has expired; give it a new one, as with `pacenfs tls client --renew`"
        }
        E::NotValidYet | E::NotValidYetContext { .. } => {
            "is not valid yet; check this machine's clock"
        }
        E::Revoked => "is revoked; if the client should be served, give it a new one",
        E::UnknownIssuer | E::BadSignature => {
            "is not from a trusted authority; give it one from `pacenfs tls client`, or add its \
             authority to ca.pem and reload"
        }
        E::InvalidPurpose | E::InvalidPurposeContext { .. } => {
            "is not meant for clients; give it one with the extended key usage clientAuth"
        }
        other => &format!("cannot be used ({other}); give it an X.509 version 3 certificate"),
    };
    format!("the client's certificate {trouble}")
}

/// A client seldom says why, so the server looks for what it can tell itself.
fn of_refusal_by_client(loaded: &Loaded, asked: Option<&str>) -> String {
    let (names, now) = (loaded.own.names.join(", "), SystemTime::now());
    let is_named = |name: &str| {
        let parsed = ParsedCertificate::try_from(&loaded.own.key.cert[0]).ok();
        let pair = parsed.zip(ServerName::try_from(name).ok());
        pair.is_some_and(|(own, name)| rustls::client::verify_server_name(&own, &name).is_ok())
    };
    if loaded.expiries.iter().any(|it| it.part == TlsPart::Certificate && it.time < now) {
        "the server's certificate has expired; renew it and reload".into()
    } else if let Some(asked) = asked.filter(|name| !is_named(name)) {
        format!(
            "the client mounted {asked:?}, but the server's certificate names only {names}; mount \
             by one of those, or renew the certificate with that name"
        )
    } else {
        format!(
            "the client gave up; it must trust the server's authority (x509.truststore in \
             tlshd.conf), have the right time, and mount by one of the names {names}"
        )
    }
}
