//! How this machine's mounts stand on each other. Nothing here does I/O.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use foldhash::HashMap;

/// One line of proc_pid_mountinfo(5).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub id: u64,
    pub parent: u64,
    /// The same for every mount of one file system.
    pub device: u64,
    /// What it shows, as a path within its file system.
    pub root: PathBuf,
    pub point: PathBuf,
    /// It shows a file system or a btrfs subvolume from its top, and not a directory within.
    pub is_whole: bool,
}

impl Mount {
    /// Where this mount shows the file that `other` shows at `path`, if it shows it at all.
    pub fn translate(&self, path: &Path, other: &Self) -> Option<PathBuf> {
        let within = other.root.join(path.strip_prefix(&other.point).ok()?);
        let rest = within.strip_prefix(&self.root).ok()?;
        (self.device == other.device).then(|| self.point.join(rest))
    }
}

/// A mount that a path crosses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crossed {
    pub id: u64,
    pub point: PathBuf,
    /// A directory that is bound onto itself, as by systemd's `ReadWritePaths=`, covers nothing.
    pub is_self_bind: bool,
}

#[derive(Debug, Default)]
pub struct MountTable {
    mounts: HashMap<u64, Mount>,
    /// For each mount, the last names of the mount points on it.
    names: HashMap<u64, Vec<OsString>>,
}

impl MountTable {
    pub fn new(list: Vec<Mount>) -> Self {
        let mut names: HashMap<_, Vec<_>> = HashMap::default();
        for mount in &list {
            names.entry(mount.parent).or_default().extend(mount.point.file_name().map(Into::into));
        }
        Self { mounts: list.into_iter().map(|mount| (mount.id, mount)).collect(), names }
    }

    pub fn get(&self, id: u64) -> Option<&Mount> {
        self.mounts.get(&id)
    }

    /// The mount `id`, the one that it stands on, and so on.
    pub fn ancestry(&self, id: u64) -> impl Iterator<Item = &Mount> {
        let parent = |mount: &&Mount| self.get(mount.parent).filter(|it| it.id != mount.id);
        // A table that changed while it was read may have a loop.
        std::iter::successors(self.get(id), parent).take(self.mounts.len())
    }

    /// The mount that brings the files of `mount` to their place: itself, unless it is a self-bind.
    pub fn origin<'a>(&'a self, mount: &'a Mount) -> &'a Mount {
        // Not only the parent: the kernel can slip a later mount in beneath a self-bind.
        let shows_the_same =
            |above: &&Mount| above.translate(&mount.point, mount).as_ref() == Some(&mount.point);
        self.ancestry(mount.id).filter(shows_the_same).last().unwrap_or(mount)
    }

    /// Whether something is mounted on `point` that is not a directory of `outer` anyway.
    pub fn is_border(&self, point: &Path, outer: &Path) -> bool {
        self.at(point).any(|mount| {
            let above = self.ancestry(mount.id).skip(1);
            !above.filter_map(|it| it.translate(point, mount)).any(|path| path.starts_with(outer))
        })
    }

    /// Whether `mount` shows that someone mounted something, as `mount_point` asks.
    ///
    /// A container's volume is a mount whether or not the host has a disk there. It is then a
    /// directory of a file system that is nowhere to be seen.
    pub fn is_deliberate(&self, mount: &Mount) -> bool {
        let is_source = |it: &Mount| it.is_whole && it.translate(&mount.point, mount).is_some();
        self.origin(mount).point == mount.point && self.mounts.values().any(is_source)
    }

    pub fn at<'a>(&'a self, point: &'a Path) -> impl Iterator<Item = &'a Mount> {
        self.mounts.values().filter(move |mount| mount.point == point)
    }

    pub fn has_mounts_in(&self, dir: &Path) -> bool {
        self.mounts.values().any(|mount| mount.point != dir && mount.point.starts_with(dir))
    }

    /// False if no directory on the mount `id` has a mount point called `name`, in any case.
    pub fn may_cover(&self, id: u64, name: &[u8]) -> bool {
        let mut names = self.names.get(&id).into_iter().flatten();
        names.any(|known| known.as_bytes().eq_ignore_ascii_case(name))
    }

    /// The way from the mount `from` down to the mount `to`, if there is one.
    pub fn between(&self, from: u64, to: u64) -> Option<Vec<Crossed>> {
        let (mut way, mut reached) = (Vec::new(), to);
        for mount in self.ancestry(to).take_while(|mount| mount.id != from) {
            let is_self_bind = self.origin(mount).id != mount.id;
            way.push(Crossed { id: mount.id, point: mount.point.clone(), is_self_bind });
            reached = mount.parent;
        }
        way.reverse();
        (reached == from).then_some(way)
    }
}

/// Reads the format of proc_pid_mountinfo(5).
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has the format"))]
pub fn parse(table: &[u8]) -> Vec<Mount> {
    let path = |field| PathBuf::from(OsString::from_vec(unescape(field)));
    let mount = |line| {
        let mut fields = <[u8]>::split(line, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let (id, parent) = (text()?.parse().ok()?, text()?.parse().ok()?);
        let (major, minor) = text()?.split_once(':')?;
        let device = major.parse::<u64>().ok()? << 32 | minor.parse::<u64>().ok()?;
        let (root, point) = (fields.next()?, fields.next()?);
        let mut options = fields.next_back().unwrap_or_default().split(|&byte| byte == b',');
        let is_whole = root == b"/" || options.any(|it| it.strip_prefix(b"subvol=") == Some(root));
        Some(Mount { id, parent, device, root: path(root), point: path(point), is_whole })
    };
    table.split(|&byte| byte == b'\n').filter_map(mount).collect()
}

/// Turns each backslash with three octal digits into that byte.
pub fn unescape(mut rest: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        let byte;
        (byte, rest) = match rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return bytes,
        };
        bytes.push(byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As a service sees it with `ReadWritePaths=/srv /data /mnt/disk`.
    const TABLE: &[u8] = b"20 1 8:1 /@ / ro\n\
        21 20 8:1 /@/srv /srv rw\n\
        22 21 8:1 /@/home/Pub /srv/Pub rw\n\
        23 20 8:1 /@/data /data rw\n\
        24 20 8:17 / /mnt/disk rw\n\
        25 24 8:17 / /mnt/disk rw\n\
        26 21 8:1 /@/srv/a /srv/a rw\n\
        27 20 8:33 /@/opt /opt rw\n";

    fn table() -> MountTable {
        MountTable::new(parse(TABLE))
    }

    #[test]
    fn a_mount_is_no_border_if_the_export_has_its_files_anyway() {
        let is_border = |point, outer| table().is_border(Path::new(point), Path::new(outer));
        for point in ["/srv", "/data", "/srv/a", "/home", "/srv/Pub"] {
            assert!(!is_border(point, "/"), "{point}");
        }
        assert!(is_border("/srv/Pub", "/srv"));
        assert!(is_border("/mnt/disk", "/") && is_border("/opt", "/"));
    }

    #[test]
    fn the_way_to_a_mount_names_each_one_on_it() {
        let way = |from, to| {
            let way = table().between(from, to)?;
            Some(way.iter().map(|mount| (mount.id, mount.is_self_bind)).collect::<Vec<_>>())
        };
        assert_eq!(way(20, 22), Some(vec![(21, true), (22, false)]));
        assert_eq!(way(21, 21), Some(vec![]));
        assert_eq!(way(1, 20), Some(vec![(20, false)]), "from outside a chroot");
        assert_eq!([way(21, 24), way(22, 21), way(20, 99)], [None, None, None]);
    }

    #[test]
    fn only_the_name_of_a_mount_point_may_be_covered() {
        assert!(table().may_cover(21, b"pub"));
        assert!(!table().may_cover(20, b"Pub") && !table().may_cover(21, b"other"));
    }

    #[test]
    fn a_loop_of_parents_leads_nowhere() {
        let table = MountTable::new(parse(b"2 3 0:1 / /a\n3 2 0:2 / /b\n"));
        assert_eq!(table.between(1, 2), None);
    }
}
