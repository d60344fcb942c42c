//! Whether the disk that an export waits for is mounted.

use std::path::Path;

use pacenfs_os::mounts::MountTable;

pub(super) fn has_disk_at(table: &MountTable, point: &Path) -> bool {
    table.at(point).any(|mount| table.is_deliberate(mount))
}

/// Whether `dir`, which was opened on the mount `opened_on`, may be served by an export that
/// needs `required` mounted. It may not if what was opened is the directory underneath, as
/// happens when the mount came just after.
pub(super) fn admits(table: &MountTable, required: &Path, dir: &Path, opened_on: u64) -> bool {
    let mut above = table.ancestry(opened_on).map(|mount| table.origin(mount));
    let on_it = above.find(|mount| mount.point == required || !mount.point.starts_with(required));
    match dir.starts_with(required) {
        true => on_it.is_some_and(|it| it.point == required && table.is_deliberate(it)),
        false => has_disk_at(table, required),
    }
}

#[cfg(test)]
mod tests {
    use pacenfs_os::fs::PathFd;
    use pacenfs_os::mounts;

    use super::*;

    const ROOT: &str = "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n";
    const DISK: &str = "31 20 8:17 / /mnt/my\\040disk rw shared:1 - xfs /dev/sdb1 rw\n";

    fn admits(table: &[&str], dir: &str, opened_on: u64) -> bool {
        let table = MountTable::new(mounts::parse(table.concat().as_bytes()));
        super::admits(&table, Path::new("/mnt/my disk"), Path::new(dir), opened_on)
    }

    #[test]
    fn a_directory_is_admitted_only_while_its_disk_is_mounted() {
        for dir in ["/mnt/my disk", "/mnt/my disk/photos"] {
            assert!(admits(&[ROOT, DISK], dir, 31));
            assert!(!admits(&[ROOT], dir, 20), "never mounted");
            assert!(!admits(&[ROOT], dir, 31), "unmounted since it was opened");
        }
    }

    #[test]
    fn the_directory_underneath_is_not_admitted_once_the_disk_is_mounted() {
        assert!(!admits(&[ROOT, DISK], "/mnt/my disk", 20));
        let covering = "40 20 0:50 / /mnt rw - tmpfs tmpfs rw\n";
        assert!(!admits(&[ROOT, DISK, covering], "/mnt/my disk", 40));
    }

    #[test]
    fn a_directory_bound_onto_itself_is_not_its_disk() {
        let bound = "30 20 8:1 /mnt/my\\040disk /mnt/my\\040disk rw - ext4 /dev/sda1 rw\n";
        for dir in ["/mnt/my disk", "/mnt/my disk/photos", "/srv"] {
            assert!(!admits(&[ROOT, bound], dir, 30));
        }
        let slipped_beneath = &bound.replacen("30 20", "30 31", 1);
        assert!(!admits(&[ROOT, DISK, slipped_beneath], "/mnt/my disk", 30));
        let on_top = &DISK.replacen("31 20", "31 30", 1);
        assert!(admits(&[ROOT, bound, on_top], "/mnt/my disk", 31));
        let disk_bound = &DISK.replacen("31 20", "32 31", 1);
        assert!(admits(&[ROOT, DISK, disk_bound], "/mnt/my disk", 32));
    }

    #[test]
    fn a_containers_volume_counts_only_if_it_is_a_whole_disk() {
        let overlay = "20 1 0:40 / / rw - overlay overlay rw\n";
        let volume =
            |root, options| format!("31 20 8:1 {root} /mnt/my\\040disk rw - any any {options}\n");
        let counts =
            |above, root, options| admits(&[above, &volume(root, options)], "/mnt/my disk", 31);
        assert!(counts(overlay, "/", "rw") && counts(overlay, "/@data", "rw,subvol=/@data"));
        assert!(!counts(overlay, "/data", "rw") && !counts(overlay, "/@/data", "rw,subvol=/@"));
        assert!(counts(ROOT, "/data", "rw"), "a bind mount that was made here");
    }

    #[test]
    fn a_directory_elsewhere_can_wait_for_a_disk_too() {
        assert!(admits(&[ROOT, DISK], "/srv", 20));
        assert!(!admits(&[ROOT], "/srv", 20));
    }

    #[test]
    fn an_open_directory_is_found_in_the_kernels_table() {
        let (table, proc) = (MountTable::read().unwrap(), Path::new("/proc"));
        let mount_of = |path| {
            mounts::of(PathFd::directory(Path::new(path)).unwrap().on_same_volume()).unwrap()
        };
        assert!(super::admits(&table, proc, proc, mount_of("/proc")));
        assert!(!super::admits(&table, proc, proc, mount_of("/")));
    }
}
