//! The options of exports(5).

use std::path::PathBuf;

use crate::config::export::{Options, Ports, parse_id};
use crate::config::report::{Line, Report, expected_one_of, nearest};
use pacenfs::Squash;

/// Those that are obeyed, or that ask for what the server always does.
#[rustfmt::skip]
pub(in crate::config) const HONOURED: &[&str] = &[
    "ro", "rw", "sync", "async", "secure", "insecure", "root_squash", "no_root_squash",
    "all_squash", "no_all_squash", "anonuid", "anongid", "mountpoint", "mp", "sec", "xprtsec",
    "crossmnt", "nocrossmnt", "nohide", "hide", "sign_fh", "no_pnfs", "secure_locks", "auth_nlm",
    "acl", "no_acl", "nordirplus", "subtree_check", "no_subtree_check", "wdelay", "no_wdelay",
    "fsid",
];

/// Those whose absence lets no one do more, with the reason that they have no effect.
pub(in crate::config) const HARMLESS: &[(&[&str], &str)] = &[
    (&["insecure_locks", "no_auth_nlm"], "it is for clients that lock without credentials"),
    (&["pnfs", "refer", "replicas", "fsloc", "security_label"], "it is for NFSv4"),
    (&["reexport"], "it is for the kernel's server"),
];

/// Those that restrict clients in a way that the server cannot.
pub(in crate::config) const REFUSED: &[(&[&str], &str)] =
    &[(&["squash_uids", "squash_gids"], "only root, or everyone, can be squashed")];

/// The options in force for a client, or for the rest of an entry.
#[derive(Clone, smart_default::SmartDefault)]
pub(super) struct InForce {
    #[default(Options {
        read_only: true,
        ports: Ports::Privileged,
        hide_mounts: true,
        cross_mounts_like_linux: true,
        ..Options::default()
    })]
    options: Options,
    #[default(true)]
    root_squash: bool,
    all_squash: bool,
    /// What each `sec=` so far has listed.
    flavors: Vec<String>,
    /// An empty path stands for the export's own.
    pub mount_point: Option<PathBuf>,
}

impl InForce {
    /// Applies a list with commas between its options.
    pub fn apply(&mut self, list: &str, line: Line, report: &mut Report) {
        // After `sec=krb5`, some options are for Kerberos callers alone, and leave `sys` as it was.
        let mut is_for_others = false;
        for option in list.split(',').map(str::trim).filter(|option| !option.is_empty()) {
            let (name, value) =
                option.split_once('=').map_or((option, None), |(n, v)| (n, Some(v)));
            if let ("sec", Some(flavors)) = (name, value) {
                self.flavors.push(flavors.into());
                is_for_others = self.offers_sys() && !has_sys(flavors);
            }
            let varies = matches!(name, "ro" | "rw" | "secure" | "insecure");
            if is_for_others && (varies || HONOURED.contains(&name) && name.ends_with("_squash")) {
                continue;
            }
            if let Some(Some(warning)) = report.accept(line, self.set(option, name, value)) {
                report.warn(line, warning);
            }
        }
    }

    /// Returns a warning, if the option deserves one.
    fn set(
        &mut self,
        option: &str,
        name: &str,
        value: Option<&str>,
    ) -> Result<Option<String>, String> {
        let id = |text| parse_id(text).map_err(|cause| format!("bad option `{option}`: {cause}"));
        self.options.is_squash_explicit |= matches!(name, "root_squash" | "anonuid" | "anongid");
        match (name, value) {
            ("ro" | "rw", None) => self.options.read_only = name == "ro",
            ("sync" | "async", None) => self.options.sync = name == "sync",
            ("secure", None) => self.options.ports = Ports::Privileged,
            ("insecure", None) => self.options.ports = Ports::Any,
            ("root_squash" | "no_root_squash", None) => self.root_squash = name == "root_squash",
            ("all_squash" | "no_all_squash", None) => self.all_squash = name == "all_squash",
            ("anonuid", Some(text)) => self.options.anonymous_uid = id(text)?,
            ("anongid", Some(text)) => self.options.anonymous_gid = id(text)?,
            ("mountpoint" | "mp", None | Some("")) => self.mount_point = Some(PathBuf::new()),
            ("mountpoint" | "mp", Some(path)) if path.starts_with('/') => {
                self.mount_point = Some(path.into());
            }
            ("mountpoint" | "mp", _) => return Err(format!("`{option}` needs an absolute path")),
            ("crossmnt" | "nocrossmnt", None) => self.options.hide_mounts = name != "crossmnt",
            ("acl" | "no_acl", None) => self.options.acls = name == "acl",
            ("hide" | "nohide", None) => self.options.nohide = name == "nohide",
            ("nordirplus", None) => self.options.readdir_plus = false,
            // No handle leads out of its export, handles last by themselves, and writes are
            // gathered without being made to wait.
            ("subtree_check" | "no_subtree_check" | "wdelay" | "no_wdelay", None)
            | ("fsid", Some(_)) => {}
            ("sign_fh" | "no_pnfs" | "secure_locks" | "auth_nlm", None) => {}
            ("sec", Some(flavors)) => return check_flavors(option, flavors),
            ("xprtsec", Some(policies)) => return check_policies(option, policies),
            _ => return not_honoured(name, value).map(Some),
        }
        Ok(None)
    }

    fn offers_sys(&self) -> bool {
        self.flavors.iter().any(|flavors| has_sys(flavors))
    }

    /// Refuses a client who must prove more than `sec=sys` does.
    pub fn check_security(&self) -> Result<(), String> {
        match self.flavors.last() {
            Some(flavors) if !self.offers_sys() => {
                Err(refusal(&format!("sec={flavors}"), "only `sec=sys` is supported"))
            }
            _ => Ok(()),
        }
    }

    pub fn options(&self) -> Options {
        let squash = match (self.all_squash, self.root_squash) {
            (true, _) => Squash::All,
            (false, true) => Squash::Root,
            (false, false) => Squash::None,
        };
        Options { squash, ..self.options.clone() }
    }
}

fn refusal(option: &str, reason: &str) -> String {
    format!("`{option}` is refused, since ignoring it would weaken security: {reason}")
}

fn has_sys(flavors: &str) -> bool {
    flavors.split(':').any(|flavor| matches!(flavor, "sys" | "unix"))
}

fn check_flavors(option: &str, flavors: &str) -> Result<Option<String>, String> {
    check_members(option, flavors, &["sys", "unix", "none", "null", "krb5", "krb5i", "krb5p"])?;
    Ok(flavors.contains("krb5").then(|| format!("`{option}`: Kerberos is not offered")))
}

fn check_policies(option: &str, policies: &str) -> Result<Option<String>, String> {
    check_members(option, policies, &["none", "tls", "mtls"])?;
    if !policies.contains("none") {
        return Err(refusal(option, "TLS is not supported"));
    }
    Ok(policies.contains("tls").then(|| format!("`{option}`: TLS is not offered")))
}

fn check_members(option: &str, list: &str, known: &[&str]) -> Result<(), String> {
    match list.split(':').find(|member| !known.contains(member)) {
        Some(member) => Err(format!("bad option `{option}`: {}", expected_one_of(member, known))),
        None => Ok(()),
    }
}

/// The warning for a harmless option, and the error for any other.
fn not_honoured(name: &str, value: Option<&str>) -> Result<String, String> {
    let reason_in = |table: &[(&[&str], &'static str)]| {
        table.iter().find(|(names, _)| names.contains(&name)).map(|&(_, reason)| reason)
    };
    if let Some(reason) = reason_in(HARMLESS) {
        Ok(format!("`{name}` has no effect: {reason}"))
    } else if let Some(reason) = reason_in(REFUSED) {
        Err(refusal(name, reason))
    } else if HONOURED.contains(&name) {
        Err(format!(
            "`{name}` {}",
            if value.is_some() { "takes no value" } else { "needs a value" }
        ))
    } else {
        let harmless = HARMLESS.iter().flat_map(|(names, _)| *names);
        let hint = nearest(name, HONOURED.iter().chain(harmless).copied());
        let hint = hint.map(|known| format!("; did you mean `{known}`?")).unwrap_or_default();
        Err(format!("unknown option `{}`{hint}", name.escape_debug()))
    }
}
