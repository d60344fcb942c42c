//! The options of exports(5).

use std::path::PathBuf;

use crate::config::export::{Options, Ports, parse_id};
use crate::config::protection;
use crate::config::report::{Line, Report, nearest};
use pacenfs::{Flavor, Squash};

/// Those that are obeyed, or that ask for what the server always does.
#[rustfmt::skip]
pub(in crate::config) const HONOURED: &[&str] = &[
    "ro", "rw", "sync", "async", "secure", "insecure", "root_squash", "no_root_squash",
    "all_squash", "no_all_squash", "anonuid", "anongid", "mountpoint", "mp", "sec", "xprtsec",
    "crossmnt", "nocrossmnt", "nohide", "hide", "sign_fh", "no_pnfs", "secure_locks", "auth_nlm",
    "acl", "no_acl", "nordirplus", "subtree_check", "no_subtree_check", "wdelay", "no_wdelay",
    "fsid", "uid",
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

/// The options that may differ between the flavors of `sec=`.
#[derive(Clone, Copy, PartialEq, smart_default::SmartDefault)]
struct Rights {
    #[default(true)]
    read_only: bool,
    #[default(Ports::Privileged)]
    ports: Ports,
    #[default(true)]
    root_squash: bool,
    all_squash: bool,
}

impl Rights {
    fn apply(&mut self, option: &str) {
        match option {
            "ro" | "rw" => self.read_only = option == "ro",
            "secure" => self.ports = Ports::Privileged,
            "insecure" => self.ports = Ports::Any,
            "root_squash" | "no_root_squash" => self.root_squash = option == "root_squash",
            "all_squash" | "no_all_squash" => self.all_squash = option == "all_squash",
            _ => {}
        }
    }
}

/// The options in force for a client, or for the rest of an entry.
#[derive(Clone, smart_default::SmartDefault)]
pub(super) struct InForce {
    #[default(Options {
        hide_mounts: true,
        cross_mounts_like_linux: true,
        ..Options::default()
    })]
    options: Options,
    /// Those of a client without `sec=`, and what each new flavor starts with.
    rights: Rights,
    by_flavor: Vec<(Flavor, Rights)>,
    /// A `sec=` that lists only `none`.
    unserved: Option<String>,
    /// An empty path stands for the export's own.
    pub mount_point: Option<PathBuf>,
}

impl InForce {
    /// Applies a list with commas between its options.
    pub fn apply(&mut self, list: &str, line: Line, report: &mut Report) {
        // Those that the latest `sec=` of this list names, and until then all.
        let mut current = Vec::from_iter(self.by_flavor.iter().map(|&(flavor, _)| flavor));
        for option in list.split(',').map(str::trim).filter(|option| !option.is_empty()) {
            let (name, value) =
                option.split_once('=').map_or((option, None), |(n, v)| (n, Some(v)));
            if let ("sec", Some(flavors)) = (name, value) {
                current =
                    report.accept(line, self.add_flavors(option, flavors)).unwrap_or_default();
                continue;
            }
            let own = self.by_flavor.iter_mut().filter(|(flavor, _)| current.contains(flavor));
            own.for_each(|(_, rights)| rights.apply(option));
            self.rights.apply(option);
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
        let id = |text| parse_id(text).map_err(|cause| bad(option, &cause));
        self.options.is_squash_explicit |= matches!(name, "root_squash" | "anonuid" | "anongid");
        match (name, value) {
            ("ro" | "rw" | "secure" | "insecure", None)
            | ("root_squash" | "no_root_squash" | "all_squash" | "no_all_squash", None) => {}
            ("sync" | "async", None) => self.options.sync = name == "sync",
            ("uid", Some(text)) => self.options.uid = Some(id(text)?),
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
            ("xprtsec", Some(list)) => {
                self.options.channels =
                    Some(protection::channels(list).map_err(|it| bad(option, &it))?);
            }
            _ => return not_honoured(name, value).map(Some),
        }
        Ok(None)
    }

    /// Returns those that `list` names. `sys` covers calls without credentials too.
    fn add_flavors(&mut self, option: &str, list: &str) -> Result<Vec<Flavor>, String> {
        let mut named = Vec::new();
        for name in list.split(':').filter(|name| !matches!(*name, "none" | "null")) {
            let name = if name == "unix" { "sys" } else { name };
            named.extend(protection::flavors(name).map_err(|cause| bad(option, &cause))?);
        }
        for &flavor in &named {
            if self.by_flavor.iter().all(|&(known, _)| known != flavor) {
                self.by_flavor.push((flavor, self.rights));
            }
        }
        if named.is_empty() {
            self.unserved = Some(option.into());
        }
        Ok(named)
    }

    pub fn check_security(&self) -> Result<(), String> {
        match self.unserved.as_ref().filter(|_| self.by_flavor.is_empty()) {
            Some(option) => Err(refusal(option, "to make everyone anonymous, write `all_squash`")),
            None => Ok(()),
        }
    }

    /// Those of a client without `sec=`.
    pub fn options(&self) -> Options {
        self.options_with(self.rights)
    }

    /// One for each run of flavors that have the same rights.
    pub fn options_by_flavor(&self) -> Vec<Options> {
        let of_run = |run: &[(Flavor, Rights)]| {
            let flavors = Some(run.iter().map(|&(flavor, _)| flavor).collect());
            Options { flavors, ..self.options_with(run[0].1) }
        };
        let all = Vec::from_iter(self.by_flavor.chunk_by(|one, next| one.1 == next.1).map(of_run));
        if all.is_empty() { vec![self.options()] } else { all }
    }

    fn options_with(
        &self,
        Rights { read_only, ports, root_squash, all_squash }: Rights,
    ) -> Options {
        let squash = match (all_squash, root_squash) {
            (true, _) => Squash::All,
            (false, true) => Squash::Root,
            (false, false) => Squash::None,
        };
        Options { read_only, ports, squash, ..self.options.clone() }
    }
}

fn bad(option: &str, cause: &str) -> String {
    format!("bad option `{option}`: {cause}")
}

fn refusal(option: &str, reason: &str) -> String {
    format!("`{option}` is refused, since ignoring it would weaken security: {reason}")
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
