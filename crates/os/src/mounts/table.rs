//! How this machine's mounts stand on each other. Nothing here does I/O.

use std::cmp::Ordering;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

/// File systems that describe a mount point, and the directories above it, from memory.
const LOCAL_TYPES: [&str; 12] = [
    "apfs", "bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs", "ramfs", "tmpfs", "xfs",
    "zfs",
];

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
    /// The file system's type, such as `ext4`.
    pub kind: String,
}

impl Mount {
    /// Whether merely looking at it may wait for a daemon, another machine or a disk.
    pub fn may_hang(&self) -> bool {
        !LOCAL_TYPES.contains(&&*self.kind)
    }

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

/// A mount that a path leads to from some directory.
#[derive(Debug)]
pub struct Inner<'a> {
    pub mount: &'a Mount,
    /// The path from that directory.
    pub route: &'a Path,
    /// Whether the path passes through another file system that may hang.
    pub is_remote: bool,
}

#[derive(Debug, Default)]
pub struct MountTable {
    mounts: HashMap<u64, Mount>,
    /// For each mount, those that stand on it, by the last names of their mount points in any case.
    children: HashMap<u64, Vec<(OsString, u64)>>,
}

impl MountTable {
    pub fn new(list: Vec<Mount>) -> Self {
        let mut children: HashMap<_, Vec<(OsString, _)>> = HashMap::default();
        for mount in list.iter().filter(|mount| mount.parent != mount.id) {
            let child = mount.point.file_name().map(|name| (name.into(), mount.id));
            children.entry(mount.parent).or_default().extend(child);
        }
        for named in children.values_mut() {
            named.sort_by(|(one, _), (other, _)| compare_names(one.as_bytes(), other.as_bytes()));
        }
        Self { mounts: list.into_iter().map(|mount| (mount.id, mount)).collect(), children }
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
        self.named(id, name).next().is_some()
    }

    /// The mounts on the mount `id` whose mount points are called `name`, in any case.
    pub fn named(&self, id: u64, name: &[u8]) -> impl Iterator<Item = &Mount> {
        let children = self.children.get(&id).map_or(&[][..], Vec::as_slice);
        let compare = move |(known, _): &(OsString, u64)| compare_names(known.as_bytes(), name);
        let rest = &children[children.partition_point(|child| compare(child).is_lt())..];
        rest.iter().take_while(move |it| compare(it).is_eq()).filter_map(|(_, id)| self.get(*id))
    }

    pub fn has_mounts_on(&self, id: u64) -> bool {
        self.children.contains_key(&id)
    }

    /// Whether the file system `device` shows at the mount point of `mount`, or somewhere below it.
    pub fn leads_to(&self, mount: &Mount, device: u64) -> bool {
        let name = mount.point.file_name().unwrap_or_default().as_bytes();
        let on_top = |it: &&Mount| self.named(it.id, name).find(|top| top.point == it.point);
        let stack = std::iter::successors(Some(mount), on_top).take(self.mounts.len());
        let top = stack.last().unwrap_or(mount);
        let mut showing = self.mounts.values().filter(|it| it.device == device);
        showing.any(|it| self.ancestry(it.id).any(|above| above.id == top.id))
    }

    /// The mounts that no other covers below `dir`, which is open on the mount `from`.
    pub fn inside(&self, from: u64, dir: &Path) -> Vec<Inner<'_>> {
        let is_inside = |point: &Path| point != dir && point.starts_with(dir);
        let all: Vec<_> = self.mounts.values().filter(|it| is_inside(&it.point)).collect();
        let points: HashSet<_> = all.iter().map(|it| (it.parent, &*it.point)).collect();
        let is_reachable = |it: &&Mount| {
            is_inside(&it.point)
                && !it.point.ancestors().skip(1).any(|above| points.contains(&(it.parent, above)))
        };
        let mut inner = Vec::new();
        for mount in all.into_iter().filter(|it| !points.contains(&(it.id, &*it.point))) {
            let way: Vec<_> = self.ancestry(mount.id).take_while(|it| it.id != from).collect();
            if way.last().is_some_and(|first| first.parent == from)
                && way.iter().all(is_reachable)
                && let Ok(route) = mount.point.strip_prefix(dir)
            {
                // A path does not touch a mount that has another on top.
                let mut passed = way.windows(2).filter(|it| it[0].point != it[1].point);
                let is_remote = passed.any(|it| it[1].may_hang() && it[1].device != mount.device);
                inner.push(Inner { mount, route, is_remote });
            }
        }
        inner.sort_by_key(|it| it.route);
        inner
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

fn compare_names(one: &[u8], other: &[u8]) -> Ordering {
    one.iter().map(u8::to_ascii_lowercase).cmp(other.iter().map(u8::to_ascii_lowercase))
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
        let kind = fields.skip_while(|field| *field != b"-").nth(1).unwrap_or_default();
        let kind = String::from_utf8_lossy(kind).into();
        Some(Mount { id, parent, device, root: path(root), point: path(point), is_whole, kind })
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

    /// `/srv/old` has a daemon's mount on top, and `/srv/a/b` was covered when `/srv/a` came.
    const STACKED: &[u8] = b"1 1 8:1 / / rw - ext4 sda rw\n\
        2 1 8:1 /home /srv/old rw - ext4 sda rw\n\
        3 2 0:30 / /srv/old rw shared:1 - fuse.sshfs far rw\n\
        4 3 0:31 / /srv/old/tmp rw - tmpfs tmpfs rw\n\
        5 1 0:32 / /srv/a/b rw - nfs far rw\n\
        6 1 0:33 / /srv/a rw - tmpfs tmpfs rw\n\
        7 6 8:1 /opt /srv/a/opt rw - ext4 sda rw\n\
        8 1 0:34 / /mnt rw - tmpfs tmpfs rw\n";

    #[test]
    fn the_mounts_inside_a_directory_are_those_that_a_path_reaches() {
        let table = MountTable::new(parse(STACKED));
        let inner = table.inside(1, Path::new("/srv"));
        let seen = inner.iter().map(|it| (it.mount.id, it.mount.may_hang(), it.is_remote));
        let expected = [(6, false, false), (7, false, false), (3, true, false), (4, false, true)];
        assert_eq!(seen.collect::<Vec<_>>(), expected);
        assert_eq!(inner[1].route, Path::new("a/opt"));
    }

    #[test]
    fn a_mount_point_leads_only_to_what_is_on_top_and_below_that() {
        let table = MountTable::new(parse(STACKED));
        let leads =
            |from, to| table.leads_to(table.get(from).unwrap(), table.get(to).unwrap().device);
        assert!(leads(2, 3) && leads(2, 4) && leads(6, 1));
        assert!(!leads(2, 1) && !leads(6, 5));
    }

    #[test]
    fn a_loop_of_parents_leads_nowhere() {
        let table = MountTable::new(parse(b"2 3 0:1 / /a\n3 2 0:2 / /b\n"));
        assert_eq!(table.between(1, 2), None);
    }
}
