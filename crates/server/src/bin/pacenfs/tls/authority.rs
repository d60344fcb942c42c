//! A folder that holds an authority, and the certificates that it has signed.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose,
    RevokedCertParams,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer};

use super::ledger::{Issued, Ledger};
use crate::config::TlsFiles;
use crate::failure::Failure;

const DAY: Duration = Duration::from_secs(86_400);
const AUTHORITY_DAYS: u32 = 20 * 365;
const LEDGER: &str = "issued.txt";
const PRIVATE: u32 = 0o600;
const PUBLIC: u32 = 0o644;
const GROUP_READS: u32 = 0o040;

impl From<rcgen::Error> for Failure {
    fn from(error: rcgen::Error) -> Self {
        Self::new(format!("cannot make a certificate: {error}"))
    }
}

pub(super) struct Authority {
    folder: Folder,
    issuer: Issuer<'static, KeyPair>,
}

/// Locked, so that two commands cannot lose each other's lines in the ledger.
struct Folder {
    path: PathBuf,
    lock: File,
}

impl Authority {
    /// Makes the folder and the authority, unless they are there.
    pub fn open_or_create(dir: &Path) -> Result<Self, Failure> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
        made.map_err(|error| Failure::new(format!("cannot make {dir:?}: {error}")))?;
        let folder = Folder::lock(dir)?;
        if !folder.has("ca.pem") && !folder.has("ca.key") {
            let key = KeyPair::generate()?;
            folder.write(LEDGER, &Ledger::default().to_string(), PUBLIC)?;
            folder.write("ca.key", &key.serialize_pem(), PRIVATE)?;
            folder.write("ca.pem", &own_parameters(&key)?.self_signed(&key)?.pem(), PUBLIC)?;
        }
        Self::read(folder)
    }

    pub fn open(dir: &Path) -> Result<Self, Failure> {
        Self::read(Folder::lock(dir)?)
    }

    fn read(folder: Folder) -> Result<Self, Failure> {
        let (key, all) = (KeyPair::from_pem(&folder.read("ca.key")?), folder.read("ca.pem")?);
        let is_ours = |key: &KeyPair| {
            CertificateDer::pem_slice_iter(all.as_bytes()).flatten().any(|der| names(&der, key))
        };
        let Some(key) = key.ok().filter(is_ours) else {
            return Err(Failure::new(format!(
                "the authority in {:?} is not from `pacenfs tls init`; sign with the tool that made \
                 it, or use another folder",
                folder.path
            )));
        };
        Ok(Self { issuer: Issuer::new(own_parameters(&key)?, key), folder })
    }

    pub fn has(&self, name: &str) -> bool {
        self.folder.has(&format!("{name}.pem")) || self.folder.has(&format!("{name}.key"))
    }

    pub fn issue_server(&self, names: &[String], days: u32) -> Result<(), Failure> {
        let mut parameters = parameters(&names[0], days)?;
        parameters.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        self.issue("server", parameters, ExtendedKeyUsagePurpose::ServerAuth)
    }

    pub fn issue_client(&self, name: &str, days: u32) -> Result<(), Failure> {
        let (parameters, mut ledger) = (parameters(name, days)?, read_ledger(&self.folder.path)?);
        let serial = parameters.serial_number.iter().flat_map(|it| it.to_bytes()).collect();
        let expires = seconds(parameters.not_after.into());
        ledger.0.push(Issued { serial, name: name.into(), expires, revoked: None });
        // First, so that there is never a certificate that cannot be revoked.
        self.folder.write(LEDGER, &ledger.to_string(), PUBLIC)?;
        self.issue(name, parameters, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(
        &self,
        name: &str,
        mut parameters: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
    ) -> Result<(), Failure> {
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![purpose];
        parameters.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = parameters.signed_by(&key, &self.issuer)?;
        self.folder.write(&format!("{name}.key"), &key.serialize_pem(), PRIVATE)?;
        self.folder.write(&format!("{name}.pem"), &certificate.pem(), PUBLIC)
    }

    /// Revokes every certificate that was issued to `name`. Returns whether there is one.
    pub fn revoke(&self, name: &str) -> Result<bool, Failure> {
        let (mut ledger, now) = (read_ledger(&self.folder.path)?, SystemTime::now());
        // Rules do not mind the case of a name either.
        let own = ledger.0.iter_mut().filter(|issued| issued.name.eq_ignore_ascii_case(name));
        if own.map(|issued| *issued.revoked.get_or_insert(seconds(now))).last().is_none() {
            return Ok(false);
        }
        let revoked = |issued: &Issued| {
            Some(RevokedCertParams {
                serial_number: issued.serial.clone().into(),
                revocation_time: (UNIX_EPOCH + Duration::from_secs(issued.revoked?.into())).into(),
                reason_code: None,
                invalidity_date: None,
            })
        };
        let revoked_certs = Vec::from_iter(ledger.0.iter().filter_map(revoked));
        let list = CertificateRevocationListParams {
            this_update: now.into(),
            next_update: (now + AUTHORITY_DAYS * DAY).into(),
            crl_number: (revoked_certs.len() as u64).into(),
            issuing_distribution_point: None,
            revoked_certs,
            key_identifier_method: KeyIdMethod::Sha256,
        };
        let lists = self.lists_of_others()? + &list.signed_by(&self.issuer)?.pem()?;
        self.folder.write(LEDGER, &ledger.to_string(), PUBLIC)?;
        self.folder.write("crl.pem", &lists, PUBLIC).map(|()| true)
    }

    /// Without its list, a server would admit all that another authority has revoked.
    fn lists_of_others(&self) -> Result<String, Failure> {
        let Some(path) = TlsFiles::in_folder(&self.folder.path).revocation_lists else {
            return Ok(String::new());
        };
        let text = fs::read_to_string(&path).map_err(|error| {
            Failure::new(format!("cannot read {path:?}: {error}; it must hold lists in PEM"))
        })?;
        let is_ours = |block: &&str| {
            let list = CertificateRevocationListDer::from_pem_slice(block.as_bytes());
            list.is_ok_and(|der| names(&der, self.issuer.key()))
        };
        let blocks = text.split_inclusive("-----END X509 CRL-----").map(str::trim);
        Ok(blocks.filter(|it| !it.is_empty() && !is_ours(it)).flat_map(|it| [it, "\n"]).collect())
    }
}

pub(super) fn read_ledger(dir: &Path) -> Result<Ledger, Failure> {
    let path = dir.join(LEDGER);
    let text = fs::read_to_string(&path).map_err(|error| error.to_string());
    let ledger = text.and_then(|text| Ledger::parse(&text).ok_or("it is damaged".into()));
    ledger.map_err(|cause| {
        Failure::new(format!("cannot read {path:?}: {cause}; restore it from a backup"))
    })
}

fn seconds(time: SystemTime) -> u32 {
    time.duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_secs().try_into().unwrap_or(u32::MAX))
}

/// Made from the key, so that the certificate need not be parsed to sign with it.
fn own_name(key: &KeyPair) -> String {
    format!("pacenfs authority {}", hex::encode(&key.public_key_raw()[1..9]))
}

/// Whether a certificate or list names the authority that has `key`.
fn names(der: &[u8], key: &KeyPair) -> bool {
    let name = own_name(key);
    der.windows(name.len()).any(|it| it == name.as_bytes())
}

fn own_parameters(key: &KeyPair) -> Result<CertificateParams, Failure> {
    let mut parameters = parameters(&own_name(key), AUTHORITY_DAYS)?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(parameters)
}

fn parameters(name: &str, days: u32) -> Result<CertificateParams, Failure> {
    let (mut parameters, now, mut serial) =
        (CertificateParams::default(), SystemTime::now(), [0; 16]);
    getrandom::fill(&mut serial).map_err(Failure::new)?;
    // Positive, and without a leading zero.
    serial[0] = 0x40;
    parameters.serial_number = Some(serial.to_vec().into());
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    // For machines whose clocks are behind.
    parameters.not_before = (now - DAY).into();
    parameters.not_after = (now + days * DAY).into();
    Ok(parameters)
}

impl Folder {
    fn lock(path: &Path) -> Result<Self, Failure> {
        let lock = File::open(path).and_then(|dir| dir.lock().map(|()| dir));
        Ok(Self { path: path.into(), lock: lock.map_err(|error| missing(path, &error))? })
    }

    fn has(&self, name: &str) -> bool {
        self.path.join(name).symlink_metadata().is_ok()
    }

    fn read(&self, name: &str) -> Result<String, Failure> {
        let path = self.path.join(name);
        fs::read_to_string(&path).map_err(|error| missing(&path, &error))
    }

    /// The file appears whole, and is never more open than `mode` and the old file's group allow.
    fn write(&self, name: &str, text: &str, mode: u32) -> Result<(), Failure> {
        let path = self.path.join(name);
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
            // A key that root renews must stay readable to the server's user.
            let old = path.metadata().ok();
            let old = old.filter(|old| fchown(&file, Some(old.uid()), Some(old.gid())).is_ok());
            let mode = mode | old.map_or(0, |old| old.mode() & GROUP_READS);
            file.as_file().set_permissions(Permissions::from_mode(mode))?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            self.lock.sync_all()
        };
        write().map_err(|error: io::Error| Failure::new(format!("cannot write {path:?}: {error}")))
    }
}

fn missing(path: &Path, error: &io::Error) -> Failure {
    Failure::new(format!(
        "cannot read {path:?}: {error}; give a folder that `pacenfs tls init` made"
    ))
}
