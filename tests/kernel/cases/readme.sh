# shellcheck shell=bash
# An administrator follows the README: serves two folders with its configuration, mounts them with its command, reloads,
# and asks top why writes are slow. QEMU makes the disk slow.

variants() { echo tcp; }

host() {
    make_disk ext4
    QEMU_EXTRA+=(-drive "file=disk.raw,format=raw,if=virtio,cache=unsafe,throttling.iops-write=20")
    in_guest guest "$HERE/../../README.md"
}

guest() {
    busybox mount -t tmpfs tmpfs /srv
    mkdir /srv/{media,work} media work
    busybox mount /dev/vda /srv/work
    echo song >/srv/media/file

    sed -n '/^...toml$/,/^...$/{/^[`]/!p}' "$1" >server.toml
    "$PACENFS" check server.toml >/dev/null
    start_server "$PACENFS" serve --config server.toml
    local options folder
    options=$(sed -n 's/^sudo mount -t nfs -o \([^ ]*\) .*/\1/p' "$1")
    for folder in media work; do
        # The guest has no mount.nfs, which would add the address.
        mount --internal-only -t nfs -o "$options,addr=127.0.0.1" "127.0.0.1:/srv/$folder" "$folder"
    done

    expect_equal "a shared file" "$(<media/file)" song
    chmod 777 /srv/media
    if touch media/new 2>/dev/null; then die "a read-only export was changed"; fi
    touch work/new
    expect_equal "the owner of root's file" "$(stat -c %u /srv/work/new)" 0
    say "each folder has its own rules"

    sed -i '/^read_only/d' server.toml
    kill -HUP "$SERVER_PID"
    wait_until grep -q reloaded server.log
    touch media/new
    expect_equal "the owner of squashed root's file" "$(stat -c %u /srv/media/new)" 65534
    say "the reload took effect under the mounts"

    finds_the_slow_disk
    umount --internal-only media work
    stop_server
}

finds_the_slow_disk() {
    until [[ -e enough ]]; do dd if=/dev/zero of=work/data bs=8K count=4 oflag=sync status=none; done &
    local writer=$!
    wait_until top_says 'The disk is the limit'
    touch enough
    wait "$writer"
}

top_says() {
    "$PACENFS" top --once >top.out && grep "$1" top.out
}
