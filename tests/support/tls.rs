//! The client's side of RPC over TLS.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use pacenfs_xdr::Encode;
use pacenfs_xdr::nfs::{PROGRAM, VERSION};
use pacenfs_xdr::rpc::{self, AUTH_TLS, Auth, Header, Target, Xid};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::fragment;

/// Whom a client trusts, and what it shows.
#[derive(Clone)]
pub struct ClientTls {
    config: Arc<ClientConfig>,
    host: String,
}

impl ClientTls {
    /// `own` has a certificate and its key. All is PEM. The server is called `localhost`.
    pub fn new(authority: &str, own: Option<&str>) -> Self {
        let certificates =
            |text: &str| Vec::from_iter(CertificateDer::pem_slice_iter(text.as_bytes()).flatten());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(authority));
        #[allow(deprecated, reason = "it is the server's provider")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.expect("TLS 1.3").with_root_certificates(roots);
        let mut config = match own {
            Some(own) => {
                let key = PrivateKeyDer::from_pem_slice(own.as_bytes()).expect("a key");
                builder
                    .with_client_auth_cert(certificates(own), key)
                    .expect("the certificate's key")
            }
            None => builder.with_no_client_auth(),
        };
        // Only so does rustls tell how many records it has read.
        config.enable_secret_extraction = true;
        Self { config: Arc::new(config), host: "localhost".into() }
    }

    /// With the files that `pacenfs tls` has made in `dir`.
    pub fn from_folder(dir: &Path, name: Option<&str>) -> Self {
        let read = |file: &str| std::fs::read_to_string(dir.join(file)).expect("a PEM file");
        let own = name.map(|name| read(&format!("{name}.pem")) + &read(&format!("{name}.key")));
        Self::new(&read("ca.pem"), own.as_deref())
    }

    /// Calls the server by another name.
    #[must_use]
    pub fn calling(self, host: &str) -> Self {
        Self { host: host.into(), ..self }
    }

    /// The record that asks for TLS.
    pub fn probe() -> Vec<u8> {
        let null =
            Target { rpc_version: rpc::VERSION, program: PROGRAM, version: VERSION, procedure: 0 };
        fragment(
            &Header::call(Xid(0), null, Auth { flavor: AUTH_TLS, ..Auth::default() }).to_bytes(),
            true,
        )
    }

    /// Asks for TLS on a new connection, and shakes hands.
    pub fn start(&self, socket: &mut (impl Read + Write)) -> io::Result<ClientConnection> {
        socket.write_all(&Self::probe())?;
        let mut mark = [0; 4];
        socket.read_exact(&mut mark)?;
        let mut reply = vec![0; usize::from(mark[3])];
        socket.read_exact(&mut reply)?;
        if !reply.ends_with(b"STARTTLS\0\0\0\0") {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let host = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        let mut connection =
            ClientConnection::new(Arc::clone(&self.config), host).map_err(io::Error::other)?;
        connection.complete_io(socket)?;
        Ok(connection)
    }
}
