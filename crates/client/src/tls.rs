//! The client's side of RPC over TLS (RFC 9289).

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};
use std::sync::Arc;

use pacenfs_xdr::nfs::NullArgs;
use pacenfs_xdr::rpc::{AUTH_TLS, Auth, Body, Header, Outcome, ReplyStatus, Target, Xid};
use pacenfs_xdr::{Decode, Encode, record};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use socket2::Socket;

use crate::error::Error;

/// The most that one read of the socket takes, and that one write encrypts.
const MAX_PIECE: usize = 256 << 10;
/// The reply that agrees to TLS. Any other reply to the probe is shorter.
const CONSENT_LEN: usize = 32;

thread_local! {
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; MAX_PIECE].into());
}

/// Whom a client calls, whom it trusts, and what it shows.
#[derive(Clone, derive_more::Debug)]
#[debug("Tls {{ .. }}")]
pub struct Tls {
    config: Arc<ClientConfig>,
    host: ServerName<'static>,
}

impl Tls {
    /// `own` has a certificate and its key. All is PEM.
    pub fn new(host: &str, authorities: &[u8], own: Option<&[u8]>) -> io::Result<Self> {
        let certificates = |pem| Vec::from_iter(CertificateDer::pem_slice_iter(pem).flatten());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(authorities));
        if roots.is_empty() {
            return Err(io::Error::other("the authority's file holds no certificate in PEM"));
        }
        #[allow(deprecated, reason = "it is the server's provider")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(io::Error::other)?
            .with_root_certificates(roots);
        let mut config = match own {
            Some(own) => {
                // The parser's error may quote the key.
                let key = PrivateKeyDer::from_pem_slice(own)
                    .map_err(|_| io::Error::other("the client's files hold no key in PEM"))?;
                builder.with_client_auth_cert(certificates(own), key).map_err(io::Error::other)?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"sunrpc".to_vec()];
        // Only so does rustls tell how many records it has read.
        config.enable_secret_extraction = true;
        let host = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Self { config: Arc::new(config), host })
    }

    /// Asks for TLS on a new `socket` that blocks, and shakes hands.
    pub(crate) fn start(&self, mut socket: &Socket) -> io::Result<Session> {
        let credential = Auth { flavor: AUTH_TLS, ..Auth::default() };
        let probe = Header::call(Xid(0), Target::of::<NullArgs>(), credential).to_bytes();
        socket.write_all(&[&record::mark(probe.len())[..], &probe].concat())?;
        let (mut mark, mut reply) = ([0; 4], [0; CONSENT_LEN]);
        socket.read_exact(&mut mark)?;
        if mark == record::mark(CONSENT_LEN) {
            socket.read_exact(&mut reply)?;
        }
        if !is_consent(&reply) {
            return Err(io::Error::new(ErrorKind::Unsupported, "the server does not offer TLS"));
        }
        let connection = ClientConnection::new(Arc::clone(&self.config), self.host.clone());
        let mut connection = connection.map_err(io::Error::other)?;
        connection.complete_io(&mut socket)?;
        connection.set_buffer_limit(Some(MAX_PIECE));
        Ok(Session(connection))
    }
}

fn is_consent(reply: &[u8]) -> bool {
    let Ok(Header { body: Body::Reply { status }, .. }) = Header::from_bytes(reply) else {
        return false;
    };
    matches!(status, ReplyStatus::Accepted { verifier, outcome: Outcome::Success }
        if verifier.body.0 == b"STARTTLS")
}

/// A connection's TLS, after the handshake.
pub(crate) struct Session(ClientConnection);

impl Session {
    pub fn writer<'a>(&'a mut self, socket: &'a Socket) -> impl Write {
        Writer { tls: &mut self.0, socket }
    }

    /// Reads once, and gives `take` all that decrypts. Returns whether it may have left something.
    pub fn receive(
        &mut self,
        mut socket: &Socket,
        mut take: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        SCRATCH.with_borrow_mut(|scratch| {
            let len = match socket.read(scratch) {
                Ok(0) => return Err(Error::Closed),
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                read => read?,
            };
            let mut input = &scratch[..len];
            loop {
                let mut reader = self.0.reader();
                match reader.fill_buf() {
                    Ok([]) => return Err(Error::Closed),
                    Ok(plain) => {
                        let len = plain.len();
                        take(plain)?;
                        reader.consume(len);
                    }
                    Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                    Err(_) if input.is_empty() => return Ok(len == MAX_PIECE),
                    Err(_) => {
                        self.0.read_tls(&mut input)?;
                        self.0.process_new_packets().map_err(io::Error::other)?;
                    }
                }
            }
        })
    }

    /// How many records it has read since the server last changed its key.
    pub fn into_record_count(self) -> Option<u64> {
        Some(self.0.dangerous_extract_secrets().ok()?.rx.0)
    }
}

struct Writer<'a> {
    tls: &'a mut ClientConnection,
    socket: &'a Socket,
}

impl Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    /// The bytes go to the socket at the next write or flush.
    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush()?;
        self.tls.writer().write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.tls.wants_write() {
            if self.tls.write_tls(&mut self.socket)? == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
        }
        Ok(())
    }
}
