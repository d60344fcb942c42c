//! A server's certificates and keytab.

use pacenfs::{Builder, Kerberos, Tls};

use crate::config::{Config, Report, SecuritySettings};
use crate::failure::Failure;

#[derive(Clone)]
pub(super) struct Security {
    settings: SecuritySettings,
    pub tls: Option<Tls>,
    kerberos: Option<Kerberos>,
}

impl Security {
    pub fn open(config: &Config) -> Result<Self, Failure> {
        let settings = config.settings.security.clone();
        let mut tls = None;
        if let Some(files) = settings.tls_files().map_err(Failure::usage)? {
            let tls = tls.insert(files.open().map_err(Failure::new)?);
            files.warnings(tls).iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        let has_sys = config.rules().any(|rule| rule.options.has_sys());
        let kerberos =
            match config.has_kerberos().then(|| Kerberos::new(settings.keytab.as_deref())) {
                // As with any other fault of one export, the rest of the file is served.
                Some(Err(error)) if settings.keytab.is_none() && has_sys => {
                    tracing::error!("refusing every call with Kerberos until a restart: {error}");
                    None
                }
                opened => opened.transpose().map_err(Failure::new)?,
            };
        Ok(Self { settings, tls, kerberos })
    }

    pub fn apply(&self, builder: Builder) -> Builder {
        let builder = self.tls.clone().into_iter().fold(builder, Builder::tls);
        self.kerberos.clone().into_iter().fold(builder, Builder::kerberos)
    }

    /// Reads the certificates again, from where they were at the start. `None` without TLS.
    pub fn reload(&self) -> Option<Result<(), String>> {
        let (files, tls) = self.settings.tls_files().ok()?.zip(self.tls.as_ref())?;
        let reloaded = files.reload(tls);
        match &reloaded {
            Ok(()) => {
                files.warnings(tls).iter().for_each(|warning| tracing::warn!("{warning}"));
                tracing::info!("read the certificates again");
            }
            Err(cause) => tracing::error!("the old certificates stay in force: {cause}"),
        }
        Some(reloaded)
    }

    /// A running server can neither gain nor lose either, and must not seem to.
    pub fn check_reload(&self, config: &Config, report: &mut Report) {
        let new = &config.settings.security;
        if new.has_tls() != self.tls.is_some() {
            report.mistake(config.given.line_of("tls"), "turning TLS on or off needs a restart");
        }
        // It decides what the rules without `sec` serve.
        if new.keytab.is_some() != self.settings.keytab.is_some() {
            let cause = "adding or removing `keytab` needs a restart";
            report.mistake(config.given.line_of("keytab"), cause);
        } else if config.has_kerberos() && self.kerberos.is_none() {
            report.warn(None, "calls with Kerberos are refused until a restart");
        }
    }
}
