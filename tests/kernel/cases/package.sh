# shellcheck shell=bash
# A package's life under systemd: it is installed, serves any folder, is upgraded under load, is looked after, and is
# purged. The clients have networks of their own. `rpm` leaves out what does not depend on the format.

# shellcheck source=tests/kernel/nfs-utils.sh
source "$HERE/nfs-utils.sh"
# shellcheck source=tests/kernel/systemd.sh
source "$HERE/systemd.sh"

CONFIG=/etc/pacenfs/pacenfs.toml
AUDIT_LOG=/var/log/pacenfs/audit.log
# Besides /data. Each of systemd's usual protections would hide one of them, or make it read-only.
FOLDERS=(/home/shared /usr/local/share/shared /var/tmp/shared)

declare -A INIT

variants() { echo deb rpm; }

host() {
    need_nfs_utils
    use_systemd
    local revision
    for revision in 1 2; do
        # The guest would unpack xz slowly.
        DPKG_DEB_COMPRESSOR_TYPE=gzip DPKG_DEB_COMPRESSOR_LEVEL=1 REVISION=$revision OUT=$revision \
            "$HERE/../../packaging/build" "$1" >/dev/null
    done
    if [[ $1 == deb ]]; then
        need_packages lintian
        lintian --allow-root --fail-on error 1/*.deb
        say "lintian finds no error"
    fi
    # dpkg takes long to read a whole machine's database.
    dpkg-query --status libc6 libgcc-s1 >status
    truncate -s 64M disk.raw
    mkfs.ext4 -q -m 0 disk.raw
    attach_disk disk.raw
    in_guest guest "$1" "$WORK"
}

guest() {
    FORMAT=$1 PACKAGES=$2
    expect_equal "process 1" "$(</proc/1/comm)" systemd
    rm -rf /etc/dpkg/dpkg.cfg.d /usr/sbin/rpcbind
    mount -t tmpfs tmpfs /var/lib/dpkg
    mkdir /var/lib/dpkg/{info,updates,triggers}
    cp "$PACKAGES/status" /var/lib/dpkg/
    echo 1 >/var/lib/dpkg/info/format
    echo /. | tee /var/lib/dpkg/info/lib{c6,gcc-s1}:amd64.list >/dev/null

    installing_starts_nothing
    export_folders
    boot_client alpha 1
    boot_client beta 2
    write_to_every_folder
    upgrade_under_load
    survive_a_mistake
    if [[ $FORMAT == deb ]]; then
        free_a_dead_clients_lock
        find_who_removed_a_file
        fill_the_disk
        start_with_landlock
        survive_an_early_sighup
    fi
    purging_leaves_the_data
}

## The package and the service

# install_package REVISION
install_package() {
    case $FORMAT in
    deb) dpkg --install "$PACKAGES/$1"/*.deb >/dev/null ;;
    rpm) rpm --upgrade --replacepkgs --nodeps --force-debian "$PACKAGES/$1"/*.rpm ;;
    esac
}

purge_package() {
    case $FORMAT in
    deb) dpkg --purge pacenfs >/dev/null ;;
    rpm) rpm --erase --force-debian pacenfs ;;
    esac
}

# property NAME [UNIT]
property() {
    systemctl show --value --property "$1" "${2:-pacenfs.service}"
}

# ask COMMAND FILTER
ask() {
    pacenfs "$1" --json | jq --raw-output "$2"
}

# answers COMMAND FILTER EXPECTED
answers() {
    [[ $(ask "$1" "$2") == "$3" ]]
}

journal_warns() {
    journalctl --unit pacenfs --priority warning | grep "$1" >/dev/null
}

## Clients

# boot_client NAME N: a machine at 10.1.N.2 with /data on /mnt.
boot_client() {
    unshare --net --uts --mount sleep infinity &
    INIT[$1]=$!
    wait_until grep -qx sleep "/proc/$!/comm"
    ip link add "$1" type veth peer name eth0 netns "$!"
    ip address add "10.1.$2.1/24" dev "$1"
    ip link set "$1" up
    on "$1" "$HERE/call" "$CASE" set_up_client "$1" "$2"
}

set_up_client() {
    busybox hostname "$1"
    ip link set lo up
    ip address add "10.1.$2.2/24" dev eth0
    ip link set eth0 up
    # Its own rpcbind and statd need a /run of their own.
    busybox mount -t tmpfs tmpfs /run
    mkdir "$WORK"
    printf '%s\n' "127.0.0.1 localhost" "10.1.$2.1 server" "10.1.$2.2 $1" >"$WORK/hosts"
    busybox mount --bind "$WORK/hosts" /etc/hosts
    use_nfs_utils
    start_rpcbind
    rpc.statd
    mount -t nfs -o vers=3 server:/data /mnt
}

# on CLIENT COMMAND...
on() {
    nsenter --target "${INIT[$1]}" --net --uts --mount "${@:2}"
}

# Writes, renames, reads back and removes files until /mnt/stop exists, and counts its rounds in /mnt/rounds.
work() {
    local round=0
    head -c 300K /dev/urandom >"$WORK/data"
    until [[ -e /mnt/stop ]]; do
        mkdir /mnt/load
        dd if="$WORK/data" of=/mnt/load/new bs=64K status=none
        mv /mnt/load/{new,old}
        dd if=/mnt/load/old bs=64K iflag=direct status=none | cmp - "$WORK/data"
        rm -r /mnt/load
        echo $((++round)) >&3
    done 3>/mnt/rounds
}

has_worked() {
    [[ -f /data/rounds ]] && (($(wc -l </data/rounds) >= $1))
}

## What must hold

installing_starts_nothing() {
    install_package 1
    local unit
    for unit in pacenfs.{service,socket}; do
        expect_equal "$unit" "$(property ActiveState "$unit") $(property UnitFileState "$unit")" "inactive disabled"
    done
    [[ $(pacenfs check "$CONFIG" 2>&1 || true) == *"nothing is exported"* ]] || die "the installed file exports something"
    zgrep -q mount_as /usr/share/man/man5/pacenfs.toml.5.gz
    say "installing started nothing and exported nothing"
}

export_folders() {
    mkdir /data
    mount /dev/vda /data
    mkdir -p "${FOLDERS[@]}"
    chmod 777 /data "${FOLDERS[@]}"
    sed -i -E 's/^#(listen|audit_log) /\1 /' "$CONFIG"
    sed -i '1i lock_grace = "20s"' "$CONFIG"
    printf '[[export]]\npath = "%s"\nallow = "10.1.0.0/16"\n' /data >>"$CONFIG"
    printf '[[export]]\npath = "%s"\nallow = "10.1.0.0/16"\n' "${FOLDERS[@]}" >"$CONFIG.d/more.toml"
    systemctl --quiet enable --now pacenfs
}

write_to_every_folder() {
    local folder
    for folder in /data "${FOLDERS[@]}"; do
        rm -f "$folder/kept"
        on beta mount -t nfs -o vers=3,nolock,nosharecache "server:$folder" /media
        on beta dd of=/media/kept status=none <<<"$folder"
        on beta umount /media
        expect_equal "the file in $folder" "$(<"$folder/kept")" "$folder"
    done
    say "a client wrote to /data ${FOLDERS[*]}"
}

upgrade_under_load() {
    local old worker
    old=$(property MainPID)
    install -m 666 /dev/null /data/database
    nsenter --target "${INIT[alpha]}" --net --uts --mount flock --no-fork /mnt/database sleep infinity &
    HOLDER=$!
    on beta "$HERE/call" "$CASE" work &
    worker=$!
    wait_until answers locks length 1
    wait_until has_worked 2

    install_package 2
    [[ $(property MainPID) != "$old" ]] || die "the upgrade did not restart the server"
    expect_equal "the running program" "$(readlink "/proc/$(property MainPID)/exe")" /usr/bin/pacenfs
    wait_until has_worked $(($(wc -l </data/rounds) + 3))
    touch /data/stop
    wait "$worker" || die "a program saw an error"
    wait_until answers locks '.[].holders[].address' 10.1.1.2
    say "the upgrade restarted the server during $(wc -l </data/rounds) rounds of work, with no error and no lost lock"
}

free_a_dead_clients_lock() {
    local server waiter
    server=$(property MainPID)
    ip link delete alpha
    kill -KILL "$HOLDER"
    on beta flock --timeout 120 /mnt/database true &
    waiter=$!
    wait_until answers locks '.[].waiters[].address' 10.1.2.2
    pacenfs locks
    expect_equal "the lock" "$(ask locks '.[] | "\(.path) \(.holders[].address)"')" "/data/database 10.1.1.2"
    pacenfs locks free 10.1.1.2
    wait "$waiter" || die "the waiter did not get the lock"
    expect_equal "the server's process" "$(property MainPID)" "$server"
    say "a dead client's lock was found and freed"
}

find_who_removed_a_file() {
    on beta "${AS_USER[@]}" sh -c 'echo text >/mnt/report && rm /mnt/report'
    wait_until grep -q 'REMOVE.*/data/report' "$AUDIT_LOG"
    expect_equal "who removed it" \
        "$(jq --raw-output 'select(.procedure == "REMOVE" and .path == "/data/report") | "\(.client) \(.uid)"' "$AUDIT_LOG")" \
        "10.1.2.2 $USER_ID"
    say "the audit log names who removed a file"
}

fill_the_disk() {
    answers status '.findings | any(.kind == "disk_full")' false || die "an empty disk is called full"
    ! on beta dd if=/dev/zero of=/mnt/big bs=1M count=80 conv=fsync status=none || die "the disk did not fill"
    wait_until answers status '.findings | any(.kind == "disk_full")' true
    pacenfs status | grep '/data is full'
    pacenfs top --once | grep '/data is full' >/dev/null
    wait_until journal_warns 'the disk is full.*export=/data'
    on beta rm /mnt/big
    say "status, top and the journal tell of a full disk"
}

survive_a_mistake() {
    local server
    server=$(property MainPID)
    echo "[[export]" >"$CONFIG.d/mistake.toml"
    ! systemctl reload pacenfs 2>/dev/null || die "the reload of a bad file succeeded"
    wait_until journal_warns "did not reload"
    install_package 2
    expect_equal "the server's process" "$(property MainPID)" "$server"
    rm "$CONFIG.d/mistake.toml"
    systemctl reload pacenfs
    say "a mistake in the configuration fails a reload, and keeps an upgrade from stopping the server"
}

start_with_landlock() {
    sed -i 's/^#landlock /landlock /' "$CONFIG"
    systemctl restart pacenfs
    journalctl --sync
    journalctl --unit pacenfs | grep "confined by Landlock" >/dev/null
    write_to_every_folder
    say "it serves under Landlock too"
}

# The first start stands for a server that is still being loaded.
survive_an_early_sighup() {
    local more=/run/systemd/system/pacenfs.service.d
    mkdir -p "$more"
    printf '%s\n' '#!/bin/sh' "[ -e $WORK/hit ] || { touch $WORK/hit; kill -HUP \$\$; }" 'exec "$@"' >/usr/bin/hit-once
    chmod +x /usr/bin/hit-once
    printf '%s\n' '[Service]' ExecStart= "ExecStart=hit-once pacenfs serve --config $CONFIG" >"$more/early.conf"
    systemctl daemon-reload
    systemctl restart pacenfs 2>/dev/null || true
    wait_until systemctl --quiet is-active pacenfs
    expect_equal "the restarts" "$(property NRestarts)" 1
    rm -r "$more"
    systemctl daemon-reload
    say "systemd started the server again after a SIGHUP that came too early"
}

purging_leaves_the_data() {
    local folder left
    on beta umount /mnt
    purge_package
    expect_equal "the service" "$(property ActiveState) $(property LoadState)" "inactive not-found"
    left=$(find /etc/systemd/system /usr/bin /usr/libexec /usr/share/man/man[15] -maxdepth 2 -name 'pacenfs*')
    expect_equal "the files that are left" "$left" ""
    [[ ! -e $CONFIG ]] || die "$CONFIG is left"
    for folder in /data "${FOLDERS[@]}"; do
        expect_equal "the file in $folder" "$(<"$folder/kept")" "$folder"
    done
    [[ -s $AUDIT_LOG && -s $CONFIG.d/more.toml && -s $(echo /var/lib/pacenfs/data-*/handle-key) ]] || die "it took too much"
    say "purging stopped the server, and left the data, the keys and the audit log"
}
