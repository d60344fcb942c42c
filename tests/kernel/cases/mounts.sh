# shellcheck shell=bash
# What needs mounts on the server: an export that waits for its disk, file systems inside an export, and a user
# database with more groups than a call can carry. The client's own mount stays through all of it, and through reloads.

variants() { echo tcp; }

host() {
    make_disk ext4
    attach_disk disk.raw
    in_guest guest "$1"
}

guest() {
    mkdir -p disk/export
    touch disk/export/underneath
    write_config
    start_server "$PACENFS" serve --config server.toml

    follows_its_disk "$1"
    serves_nested_file_systems
    looks_up_groups
    unmount_nfs
    stop_server
}

# write_config [LINE]
write_config() {
    cat >server.toml <<END
state_dir = "state"
[[export]]
path = "disk/export"
mount_as = "/export"
mount_point = "disk"
allow = "127.0.0.1"
privileged_port = true
squash = "none"
${1:-}
END
}

# has_logged COUNT TEXT
has_logged() {
    (($(grep -c "$2" server.log || true) >= $1))
}

follows_its_disk() {
    if mount_nfs "$1" 127.0.0.1 "$PORT" 2>/dev/null; then die "the directory under the mount point was served"; fi

    # Prepared elsewhere, so that the export's directory is there when the disk appears.
    mkdir staging
    busybox mount /dev/vda staging
    mkdir staging/export
    echo kept >staging/export/file
    busybox umount staging

    busybox mount /dev/vda disk
    wait_until has_logged 1 "now that it is mounted"
    mount_nfs "$1" 127.0.0.1 "$PORT" noac
    expect_equal "the export's files" "$(ls nfs)" file

    busybox umount -l disk
    wait_until has_logged 2 "not serving"
    if ls nfs >/dev/null 2>&1; then die "the export outlived its disk"; fi
    # The kernel keeps this folder until the last descriptor on the disk is closed.
    wait_until test ! -e /sys/fs/ext4/vda

    busybox mount /dev/vda disk
    wait_until has_logged 2 "now that it is mounted"
    expect_equal "a file, through the old mount" "$(<nfs/file)" kept
    say "the export came and went with its disk, and kept its handles"
}

serves_nested_file_systems() {
    local name
    for name in one two; do
        mkdir "disk/export/$name"
        busybox mount -t tmpfs tmpfs "disk/export/$name"
        echo "$name" >"disk/export/$name/file"
    done
    expect_equal "the second inode number" "$(stat -c %i disk/export/two/file)" "$(stat -c %i disk/export/one/file)"

    expect_equal "the files" "$(cat nfs/one/file nfs/two/file nfs/file | xargs)" "one two kept"
    expect_equal "ids that two files share" "$(find nfs -printf '%D %i\n' | sort | uniq -d)" ""
    expect_equal "files found" "$(find nfs -type f | wc -l)" 3
    echo written >nfs/two/new
    expect_equal "a file written inside" "$(<disk/export/two/new)" written
    if ln nfs/one/file nfs/two/link 2>/dev/null; then die "a hard link crossed file systems"; fi
    umount --internal-only nfs/one nfs/two
    say "file systems inside the export were served, and equal inode numbers did not clash"
}

looks_up_groups() {
    local group
    echo "member:x:$USER_ID:$USER_ID::/:/bin/false" | cat - /etc/passwd >passwd
    for group in {5001..5020}; do echo "team$group:x:$group:member"; done | cat /etc/group - >group
    busybox mount --bind passwd /etc/passwd
    busybox mount --bind group /etc/group
    install -m 040 -g 5020 disk/export/file disk/export/team
    local read_it=(setpriv --reuid "$USER_ID" --regid "$USER_ID" --groups "$(seq -s , 5001 5020)" cat nfs/team)
    if "${read_it[@]}" 2>/dev/null; then die "a call carried the twentieth group"; fi

    write_config "look_up_groups = true"
    kill -HUP "$SERVER_PID"
    wait_until has_logged 1 reloaded
    # The client remembers a refusal until the file changes.
    chmod 440 nfs/team
    expect_equal "a file of the twentieth group" "$("${read_it[@]}")" kept
    say "after a reload, a user's twentieth group counted"
}
