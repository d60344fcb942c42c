//! Certificates that no `pacenfs tls` made.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use pacenfs::{Tls, TlsConfig};
use pacenfs_xdr::nfs::GetAttrArgs;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType,
    IsCa, KeyIdMethod, KeyPair, RevokedCertParams,
};
use support::*;

pub const DAY: Duration = Duration::from_secs(86_400);

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate's serial number is its common name.
fn named(name: &str) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.serial_number = Some(name.as_bytes().to_vec().into());
    parameters
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut parameters = named(name);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// The certificate, and then its key.
    pub fn issue(&self, name: &str, hosts: &[&str], days_left: i32) -> String {
        let (mut parameters, key) = (named(name), KeyPair::generate().unwrap());
        let hosts = Vec::from_iter(hosts.iter().map(|host| host.to_string()));
        parameters.subject_alt_names = CertificateParams::new(hosts).unwrap().subject_alt_names;
        let end = SystemTime::now() - 10 * DAY + (days_left + 10).unsigned_abs() * DAY;
        parameters.not_after = end.into();
        parameters.signed_by(&key, &self.0).unwrap().pem() + &key.serialize_pem()
    }

    pub fn revoke(&self, names: &[&str]) -> String {
        let now = SystemTime::now();
        let revoked = |name: &&str| RevokedCertParams {
            serial_number: name.as_bytes().to_vec().into(),
            revocation_time: now.into(),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: now.into(),
            next_update: (now + 99 * DAY).into(),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: names.iter().map(revoked).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&self.0).unwrap().pem().unwrap()
    }

    /// For a server that trusts this authority's clients.
    pub fn config(&self) -> TlsConfig {
        let own = self.issue("server", &["localhost"], 99);
        TlsConfig::new(own.clone(), own).client_authorities(self.pem())
    }

    pub fn server(&self) -> Tls {
        Tls::new(&self.config()).unwrap()
    }

    pub fn client(&self, name: Option<&str>) -> ClientTls {
        ClientTls::new(&self.pem(), name.map(|name| self.issue(name, &[], 99)).as_deref())
    }
}

pub fn connect(server: SocketAddr, tls: &ClientTls) -> Client {
    Client::connect(server, Transport::Tcp).start_tls(tls).unwrap()
}

/// Whether the connection ends without an answer to a call.
pub fn is_cut_off(client: &Client, handle: Fh) -> bool {
    let call = client.prepare(&GetAttrArgs { object: handle.arg() });
    let answered = client.wire().send(&call.bytes).and_then(|()| client.wire().receive(DEADLINE));
    answered.is_err_and(|error| error.kind() != std::io::ErrorKind::WouldBlock)
}
