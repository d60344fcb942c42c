//! Where the certificates are, and reading them.

use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use pacenfs::{Expiry, Tls, TlsConfig, TlsError, TlsPart};

use super::text;

/// The names in a folder: those of `pacenfs tls init`, then Kubernetes's and certbot's.
const CERTIFICATE: &[&str] = &["server.pem", "tls.crt", "fullchain.pem"];
const KEY: &[&str] = &["server.key", "tls.key", "privkey.pem"];
const AUTHORITIES: &[&str] = &["ca.pem", "ca.crt"];
const REVOCATION_LISTS: &[&str] = &["crl.pem", "ca.crl"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SecuritySettings {
    pub tls: Option<PathBuf>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub tls_ca: Option<PathBuf>,
    pub tls_crl: Option<PathBuf>,
    pub keytab: Option<PathBuf>,
}

pub(crate) struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub authorities: Option<PathBuf>,
    pub revocation_lists: Option<PathBuf>,
}

impl SecuritySettings {
    pub fn has_tls(&self) -> bool {
        self.tls.is_some() || self.tls_cert.is_some()
    }

    /// The files that there are now. `None` if TLS is off.
    pub fn tls_files(&self) -> Result<Option<TlsFiles>, &'static str> {
        let find = |given: &Option<PathBuf>, names: &[&str]| {
            // One that cannot be looked at must fail to be read, and not be passed over.
            let is_absent = |path: &Path| {
                path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
            };
            let mut paths = self.tls.iter().flat_map(|dir| names.iter().map(|name| dir.join(name)));
            given.clone().or_else(|| paths.find(|path| !is_absent(path)))
        };
        let usual = self.tls.as_ref().map(|dir| dir.join(CERTIFICATE[0]));
        let Some(certificate) = find(&self.tls_cert, CERTIFICATE).or(usual) else {
            return match (&self.tls_key, &self.tls_ca, &self.tls_crl) {
                (None, None, None) => Ok(None),
                _ => Err("TLS needs the server's certificate; give --tls DIR or --tls-cert FILE"),
            };
        };
        Ok(Some(TlsFiles {
            key: find(&self.tls_key, KEY).unwrap_or_else(|| certificate.clone()),
            certificate,
            authorities: find(&self.tls_ca, AUTHORITIES),
            revocation_lists: find(&self.tls_crl, REVOCATION_LISTS),
        }))
    }
}

impl TlsFiles {
    pub fn in_folder(dir: &Path) -> Self {
        let settings = SecuritySettings { tls: Some(dir.into()), ..SecuritySettings::default() };
        settings.tls_files().ok().flatten().expect("a folder has a name for the certificate")
    }

    pub fn all(&self) -> impl Iterator<Item = &PathBuf> {
        let optional = self.authorities.iter().chain(&self.revocation_lists);
        [&self.certificate, &self.key].into_iter().chain(optional)
    }

    pub fn open(&self) -> Result<Tls, String> {
        Tls::new(&self.add_trust(self.read_own()?)?).map_err(|error| self.explain(&error))
    }

    /// No fault in the server's own files holds up a revocation.
    pub fn reload(&self, tls: &Tls) -> Result<(), String> {
        let own = self.read_own();
        let config = self.add_trust(own.clone().unwrap_or_else(|_| TlsConfig::new("", "")))?;
        match tls.reload(&config) {
            Err(error) if matches!(error.part, TlsPart::Certificate | TlsPart::Key) => {
                let cause = own.err().unwrap_or_else(|| self.explain(&error));
                Err(format!("{cause}; only the authorities and revocation lists were read again"))
            }
            reloaded => reloaded.map_err(|error| self.explain(&error)),
        }
    }

    fn read_own(&self) -> Result<TlsConfig, String> {
        Ok(TlsConfig::new(read(&self.certificate)?, read(&self.key)?))
    }

    fn add_trust(&self, mut config: TlsConfig) -> Result<TlsConfig, String> {
        if let Some(path) = &self.authorities {
            config = config.client_authorities(read(path)?);
        }
        if let Some(path) = &self.revocation_lists {
            config = config.revocation_lists(read(path)?);
        }
        Ok(config)
    }

    fn explain(&self, error: &TlsError) -> String {
        let path = match error.part {
            TlsPart::Key => Some(&self.key),
            TlsPart::Authority => self.authorities.as_ref(),
            TlsPart::RevocationList => self.revocation_lists.as_ref(),
            _ => None,
        };
        format!("{}: {error}", path.unwrap_or(&self.certificate).display())
    }

    /// What works now, but should be seen to.
    pub fn warnings(&self, tls: &Tls) -> Vec<String> {
        let soon = SystemTime::now() + Expiry::NOTICE;
        let expiring = tls.expiries().into_iter().filter(|expiry| expiry.time < soon);
        let mut warnings =
            Vec::from_iter(expiring.map(|it| format!("{}; renew it", describe_expiry(&it))));
        if self.key.metadata().is_ok_and(|key| key.permissions().mode() & 0o004 != 0) {
            warnings
                .push(format!("every user can read the key {:?}; run chmod o-r on it", self.key));
        }
        warnings
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    text::read(path).map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::PermissionDenied => "let the server's user read it",
            _ => "`pacenfs tls init DIR --name HOST` makes a folder of certificates",
        };
        format!("cannot read {path:?}: {error}; {remedy}")
    })
}

pub(crate) fn describe_expiry(Expiry { part, name, time, .. }: &Expiry) -> String {
    let verb = if *time < SystemTime::now() { "expired" } else { "expires" };
    let date = humantime::format_rfc3339_seconds(*time).to_string();
    format!("{part} {name:?} {verb} on {}", date.split('T').next().unwrap_or(&date))
}
