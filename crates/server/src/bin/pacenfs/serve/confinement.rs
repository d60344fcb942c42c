//! What a server may still reach under Landlock.

use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use pacenfs_os::fs::{Access, PathFd};
use pacenfs_os::landlock::{self, Right};

use super::state_dir;
use crate::config::{
    ClientRule, Config, ExportConfig, Format, Hosts, Report, Settings, further_folders,
    resolve_existing,
};
use crate::failure::Failure;

/// Its own descriptors, mounts and sockets, how many cores it may use, and which boot this is.
const OWN_PROCESS: [&str; 3] = ["/proc/self", "/sys/fs/cgroup", pacenfs_os::boot::BOOT_ID_FILE];
/// Whole folders, since a rule would not follow a file such as `/etc/group` when it is replaced.
const NAME_SERVICES: [&str; 5] = ["/etc", "/lib", "/lib64", "/usr", "/var/lib/sss"];
const CERTIFICATES: [&str; 2] = ["/etc/ssl", "/etc/pki"];

/// Name what a bucket's client reads. Keys and tokens are replaced as they expire, so their folders count.
const TOKEN_VARIABLES: [&str; 4] = [
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
];
const CERTIFICATE_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];

const NEEDS_RESTART: &str = "Landlock cannot widen, so this needs a restart";

/// Descriptors that keep the rules in force on file systems that would forget their directories.
type Pins = Vec<Option<OwnedFd>>;

/// Confines the process to what `config`, read from `file`, needs, if it asks for that. Returns the
/// pins of the exports, and the others.
pub(super) fn enter(config: &Config, file: Option<&Path>) -> Result<(Pins, Pins), Failure> {
    if !config.settings.landlock {
        return Ok(Default::default());
    }
    let mut exports = landlock::confine(&needs(config, file)).map_err(|error| {
        Failure::new(format!("cannot use Landlock: {error}; serve without --landlock"))
    })?;
    tracing::info!("confined by Landlock to the exports and the state directory");
    let others =
        exports.split_off(config.exports.iter().filter_map(ExportConfig::directory).count());
    Ok((exports, others))
}

/// The exports come first.
fn needs(config: &Config, file: Option<&Path>) -> Vec<(PathBuf, Right)> {
    let exports = config.exports.iter().filter_map(|export| Some(export.directory()?.to_owned()));
    let state = state_dir::root(config.settings.state_dir.as_deref()).ok();
    // A rule needs something to hold on to, and the folders above cannot be synced afterwards.
    let state = state.inspect(|state| state_dir::make_durably(state));
    let mut needs: Vec<_> = exports.chain(state).map(|dir| (dir, Right::Change)).collect();
    let mut read = Vec::from(OWN_PROCESS.map(PathBuf::from));
    read.extend(file.into_iter().flat_map(config_folders));
    let further = file.into_iter().flat_map(further_folders);
    let further = further.take(if config.format == Format::Exports { 2 } else { 1 });
    needs.extend(further.map(|dir| (dir, Right::ReadAndList)));
    // After a rotation it is made anew.
    let audit = config.settings.audit_log.as_deref().and_then(true_folder);
    needs.extend(audit.filter(|dir| !dir.starts_with("/dev")).map(|dir| (dir, Right::Change)));
    if config.exports.iter().any(asks_name_services) {
        read.extend(NAME_SERVICES.map(PathBuf::from));
        read.extend(true_folder(Path::new("/etc/resolv.conf")));
        needs.extend(CERTIFICATES.map(|dir| (dir.into(), Right::ReadAndList)));
    }
    let security = &config.settings.security;
    read.extend(security.tls.clone());
    for files in security.tls_files().ok().flatten().iter() {
        read.extend(files.all().flat_map(|file| config_folders(file)));
    }
    read.extend(security.keytab.iter().flat_map(|file| config_folders(file)));
    if config.has_kerberos() {
        // Its configuration includes whole folders.
        needs.extend(NAME_SERVICES.map(|dir| (dir.into(), Right::ReadAndList)));
    }
    if config.exports.iter().any(ExportConfig::is_bucket) {
        read.extend(
            config.settings.bucket.credentials.iter().flat_map(|file| config_folders(file)),
        );
        read.extend(std::env::home_dir().map(|home| home.join(".aws")));
        let named = |variable| std::env::var_os(variable).map(PathBuf::from);
        let tokens = TOKEN_VARIABLES.into_iter().filter_map(named);
        read.extend(tokens.flat_map(|token| config_folders(&token)));
        let certificates = CERTIFICATE_VARIABLES.into_iter().filter_map(named);
        needs.extend(certificates.map(|path| (path, Right::ReadAndList)));
    }
    needs.extend(read.into_iter().map(|path| (path, Right::Read)));
    needs
}

fn true_folder(file: &Path) -> Option<PathBuf> {
    resolve_existing(file).parent().map(Path::to_owned)
}

/// Editors replace a file rather than change it, and Kubernetes moves a link to it.
fn config_folders(file: &Path) -> Vec<PathBuf> {
    let given = std::path::absolute(file).ok().and_then(|file| file.parent().map(resolve_existing));
    // For `/dev/stdin` that would let the disks be read.
    true_folder(file).into_iter().chain(given).filter(|dir| dir != Path::new("/dev")).collect()
}

fn asks_name_services(export: &ExportConfig) -> bool {
    let asks = |rule: &ClientRule| {
        let has_name = matches!(&rule.hosts, Hosts::Name(name, _) if name != "localhost");
        // An account that acts as itself gets its groups from the user database.
        let has_accounts = rustix::process::geteuid().is_root()
            && rule.to_library().iter().any(|(clients, rule)| rule.tells_accounts_apart(clients));
        let has_groups = rule.options.look_up_groups
            || has_accounts
            || rule.options.uid.is_some()
            || rule.options.has_kerberos();
        has_name || matches!(rule.hosts, Hosts::Pattern(_) | Hosts::Netgroup(_)) || has_groups
    };
    export.is_bucket() || export.rules.iter().chain(&export.denied).any(asks)
}

/// Adds a hint if a reload may have failed because Landlock shuts the server out of `file`.
pub(super) fn check_file(file: &Path, settings: &Settings, report: &mut Report) {
    if settings.landlock && File::open(file).is_err_and(is_denied) {
        report.mistake(None, format!("if it now leads to another folder, {NEEDS_RESTART}"));
    }
}

fn is_denied(error: std::io::Error) -> bool {
    error.kind() == ErrorKind::PermissionDenied
}

/// Reports each export of a reload that would find the name services shut.
pub(super) fn check_reload(config: &Config, at_start: &Config, report: &mut Report) {
    if at_start.settings.landlock && !at_start.exports.iter().any(asks_name_services) {
        for export in config.exports.iter().filter(|export| asks_name_services(export)) {
            let cause = "names were not looked up at the start";
            report.mistake(export.line, format!("{cause}; {NEEDS_RESTART}"));
        }
    }
}

/// Fails if Landlock shuts the server out of `dir`, which was opened as `fd`.
pub(super) fn check_directory(dir: &Path, fd: &PathFd, settings: &Settings) -> Result<(), String> {
    if settings.landlock && fd.open(Access::Read).is_err_and(is_denied) {
        return Err(format!(
            "cannot read {dir:?}; if it was added or mounted since the start, {NEEDS_RESTART}"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configuration_on_standard_input_does_not_open_up_the_devices() {
        // Like a pipe on standard input, it resolves to nothing outside `/dev`.
        assert_eq!(config_folders(Path::new("/dev/null")), Vec::<PathBuf>::new());
        assert_eq!(config_folders(Path::new("/nowhere/file")), [Path::new("/nowhere"); 2]);
    }
}
