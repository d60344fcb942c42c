//! An export as a file or the command line describes it.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};

use pacenfs::{Channel, Clients, Flavor, Rule, Squash};
use smart_default::SmartDefault;

use super::bucket::BucketUrl;
use super::hosts::Hosts;
use super::report::Line;

/// `nobody` and `nogroup`, as in exports(5).
const ANONYMOUS_ID: u32 = 65_534;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ExportConfig {
    pub line: Option<Line>,
    pub source: Source,
    /// The paths that clients mount, besides a directory's own.
    pub mount_as: Vec<PathBuf>,
    /// It is served only while each of these is a mount point.
    pub mount_points: Vec<PathBuf>,
    /// A line of an exports file that is about it has a mistake, so its rules cannot be trusted.
    pub is_mistyped: bool,
    /// If its directory cannot be opened, the other exports are served all the same.
    pub may_be_missing: bool,
    /// For all clients together.
    pub max_total_bytes_per_second: Option<NonZeroU64>,
    pub max_total_calls_per_second: Option<NonZeroU32>,
    /// For clients that no rule of the file names: those of `--allow`, or else the local ones.
    pub defaults: Options,
    /// The first that matches a client applies.
    pub rules: Vec<ClientRule>,
    /// They are refused whatever the rules say. Their options mean nothing.
    pub denied: Vec<ClientRule>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Directory(PathBuf),
    /// With the most bytes that it may hold.
    Memory(u64),
    Bucket(BucketUrl),
}

impl ExportConfig {
    pub fn new(line: Option<Line>, source: Source) -> Self {
        let (mount_as, mount_points, rules) = Default::default();
        Self {
            line,
            source,
            mount_as,
            mount_points,
            is_mistyped: false,
            may_be_missing: false,
            max_total_bytes_per_second: None,
            max_total_calls_per_second: None,
            defaults: Options::default(),
            rules,
            denied: Vec::new(),
        }
    }

    /// Its denials and then its rules, for the library.
    pub fn library_rules(&self) -> impl Iterator<Item = (Clients, Rule)> {
        let denied = self.denied.iter().flat_map(ClientRule::to_library);
        let rules = self.rules.iter().flat_map(ClientRule::to_library);
        denied.map(|(clients, _)| (clients, Rule::deny())).chain(rules)
    }

    pub fn directory(&self) -> Option<&Path> {
        match &self.source {
            Source::Directory(dir) => Some(dir),
            Source::Memory(_) | Source::Bucket(_) => None,
        }
    }

    /// Every path that clients can mount it by, each once. A directory's true path comes first.
    pub fn paths(&self) -> Vec<PathBuf> {
        let mut paths: Vec<_> = self.directory().map(resolve_existing).into_iter().collect();
        // Where a symbolic link leads to it, people know it by the name that they wrote.
        let written = self.directory().filter(|dir| is_plain(dir));
        for path in written.into_iter().chain(self.mount_as.iter().map(PathBuf::as_path)) {
            if paths.iter().all(|known| known != path) {
                paths.push(path.components().collect());
            }
        }
        if let (Source::Bucket(url), []) = (&self.source, paths.as_slice()) {
            paths.push(url.mount_path());
        }
        paths
    }

    pub fn is_bucket(&self) -> bool {
        matches!(self.source, Source::Bucket(_))
    }

    pub fn is_read_only(&self) -> bool {
        self.rules.iter().all(|rule| rule.options.read_only)
    }

    /// The path that people are told to mount.
    pub fn name(&self) -> PathBuf {
        self.paths().into_iter().next().unwrap_or_default()
    }
}

/// Whether it is absolute and without `..`, so that it means one thing to a client and on the disk.
pub(super) fn is_plain(path: &Path) -> bool {
    path.is_absolute() && path.iter().all(|name| name != "..")
}

/// `path` with the links resolved in as much of it as exists.
pub(crate) fn resolve_existing(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let resolve =
        |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(resolve).as_ref().unwrap_or(&path).components().collect()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClientRule {
    pub line: Option<Line>,
    pub hosts: Hosts,
    pub options: Options,
}

impl ClientRule {
    /// The same for the library. A name has an entry for each of its addresses.
    pub fn to_library(&self) -> Vec<(Clients, Rule)> {
        let clients = match &self.hosts {
            Hosts::Local => vec![Clients::local()],
            Hosts::Certificate(clients) | Hosts::Pattern(clients) | Hosts::Netgroup(clients) => {
                vec![clients.clone()]
            }
            Hosts::Anyone => vec![Clients::anyone()],
            // Left out, it would pass its host on to a later rule.
            Hosts::Name(name, addresses) if addresses.is_empty() => {
                vec![Clients::host(name).expect("`Hosts::parse` bounds the length")]
            }
            hosts => hosts.networks().into_iter().map(Clients::network).collect(),
        };
        clients.into_iter().map(|clients| (clients, self.options.to_rule())).collect()
    }
}

/// What a [`Rule`] holds, in a form that can be read back.
#[derive(Clone, Debug, PartialEq, Eq, SmartDefault)]
pub(crate) struct Options {
    pub read_only: bool,
    #[default(true)]
    pub sync: bool,
    pub squash: Squash,
    #[default(ANONYMOUS_ID)]
    pub anonymous_uid: u32,
    #[default(ANONYMOUS_ID)]
    pub anonymous_gid: u32,
    /// One of those three was written down, so it binds a server without root too.
    pub is_squash_explicit: bool,
    #[default(Ports::AsNeeded)]
    pub ports: Ports,
    /// `None` asks for TLS if the server has it.
    pub channels: Option<Vec<Channel>>,
    /// `None` is `sys`. Where a keytab is given, loading puts Kerberos in its place.
    pub flavors: Option<Vec<Flavor>>,
    /// The one user that its clients act as.
    pub uid: Option<u32>,
    pub look_up_groups: bool,
    pub owned_by_caller: bool,
    #[default(true)]
    pub acls: bool,
    #[default(true)]
    pub readdir_plus: bool,
    pub short_ids: bool,
    pub hide_mounts: bool,
    pub nohide: bool,
    pub cross_mounts_like_linux: bool,
    #[default(NonZeroU32::MIN)]
    pub weight: NonZeroU32,
    pub max_bytes_per_second: Option<NonZeroU64>,
    pub max_calls_per_second: Option<NonZeroU32>,
}

/// The source ports that calls may come from. See [`Rule::privileged_port`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ports {
    Privileged,
    AsNeeded,
    Any,
}

impl Options {
    fn to_rule(&self) -> Rule {
        let rule = Rule::default()
            .read_only(self.read_only)
            .sync(self.sync)
            .look_up_groups(self.look_up_groups)
            .owned_by_caller(self.owned_by_caller)
            .acls(self.acls)
            .readdir_plus(self.readdir_plus)
            .short_ids(self.short_ids)
            .hide_mounts(self.hide_mounts)
            .nohide(self.nohide)
            .cross_mounts_like_linux(self.cross_mounts_like_linux)
            .flavors(self.flavors.clone().unwrap_or(vec![Flavor::Sys]))
            .weight(self.weight);
        let rule = self.channels.clone().into_iter().fold(rule, Rule::channels);
        let rule = self.uid.into_iter().fold(rule, Rule::uid);
        let rule = match self.squash {
            Squash::Root if !self.is_squash_explicit => rule,
            Squash::None if !self.is_squash_explicit => rule.squash(Squash::None),
            squash => rule.squash(squash).anonymous(self.anonymous_uid, self.anonymous_gid),
        };
        let rule = match self.ports {
            Ports::AsNeeded => rule,
            ports => rule.privileged_port(ports == Ports::Privileged),
        };
        let rule = self.max_bytes_per_second.into_iter().fold(rule, Rule::max_bytes_per_second);
        self.max_calls_per_second.into_iter().fold(rule, Rule::max_calls_per_second)
    }
}

/// Reads a user or group id. Older systems write `nobody` as -2.
pub(super) fn parse_id(text: &str) -> Result<u32, String> {
    let id = text.parse().ok().or_else(|| text.parse().ok().map(i32::cast_unsigned));
    // To the kernel the last id means "leave unchanged", which for a server run by root is root.
    id.filter(|&id| id != u32::MAX).ok_or_else(|| "expected an id from 0 to 4294967294".into())
}
