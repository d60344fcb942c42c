# shellcheck shell=bash
# Linux's server and pacenfs serve the same exports files, and each client and user can do the same with both.
# The guest is two clients, since it calls from the address that it calls. docs/migration.md lists what differs on purpose.

# shellcheck source=tests/kernel/linux-server.sh
source "$HERE/linux-server.sh"

variants() { echo tcp; }

host() {
    need_linux_server
    make_disk ext4
    attach_disk disk.raw
    GUEST_LIMIT=1800 in_guest guest
}

NEAR=127.0.0.1
FAR=10.0.2.15
OWN_PORT=3049
DIFFERENCES=0
FILES=0

guest() {
    mount_disk ext4
    prepare
    start_linux_server disk/export
    compare_all
    stop_linux_server
}

prepare() {
    local folder
    D=$WORK/disk
    mkdir etc nfs
    cp /etc/{netconfig,protocols,services,rpc} etc
    busybox mount --bind etc /etc
    mkdir /etc/exports.d
    printf '%s: files\n' passwd group hosts netgroup protocols services rpc >/etc/nsswitch.conf
    printf '%s\n' "$NEAR near.lab near" "$FAR far.office far builder7" >/etc/hosts
    printf '%s\n' 'root:x:0:0::/:' "ann:x:$USER_ID:$USER_ID::/:" >/etc/passwd
    printf '%s\n' 'root:x:0:' 'staff:x:2000:ann' >/etc/group
    printf '%s\n' 'office (far.office,,)' 'all office (near.lab,,)' >/etc/netgroup
    mkdir -p "$D"/{home,'my files',nas/{media,tmp},roots/v2,srv/inner,store}
    busybox mount --bind "$D/store" "$D/nas/media"
    busybox mount -t tmpfs tmpfs "$D/nas/tmp"
    ln -s v2 "$D/roots/current"
    for folder in home 'my files' nas nas/tmp roots/v2 srv srv/inner store; do
        chmod 777 "$D/$folder"
        echo "${folder##*/}" | tee "$D/$folder"/{all,own,staff} >/dev/null
        chown "$USER_ID" "$D/$folder/own"
        chgrp 2000 "$D/$folder/staff"
        chmod 600 "$D/$folder/own"
        chmod 640 "$D/$folder/staff"
    done
}

compare_all() {
    local usual=sync,no_subtree_check
    # Home servers.
    compare home "$D/home 10.0.2.0/24(rw,$usual)"
    compare home "$D/home 10.0.0.0/255.0.0.0(ro) $FAR(rw,no_root_squash)"
    compare home "$D/home"
    compare home "$D/home $FAR (rw)"
    compare home "$D/home -rw,async near.lab far.office(ro)"
    compare home "# Two lines for one folder." "$D/home $NEAR(rw)" "$D/home/ *(ro,all_squash)"
    compare home "$D/home \\" "    *.office(rw,subtree_check) \\" "    *.lab(ro)"
    compare home "$D/home builder?(rw,no_wdelay)"
    compare home "$D/home @office(rw) @all(ro)"
    compare home "$D/home @all(ro) *.office(rw) *(rw,no_root_squash)"
    compare 'my files' "\"$D/my files\" *(rw,insecure)"
    compare 'my files' "$D/my\\040files *(ro,nordirplus)"
    # Vagrant.
    compare home "# VAGRANT-BEGIN: 1000" "\"$D/home\" $FAR(rw,no_subtree_check,all_squash,anonuid=1000,anongid=1000,fsid=2961)"
    compare home "$D/home *(rw,root_squash,anonuid=1000,anongid=2000)"
    # Network boot.
    compare roots/v2:roots/current "$D/roots 10.0.2.0/24(rw,no_root_squash,$usual)"
    compare roots/v2:roots/current "$D/roots/current *(ro,no_root_squash,async,no_subtree_check)"
    # Kubernetes.
    compare srv:srv/inner "$D/srv *(rw,$usual,no_root_squash,no_all_squash,insecure,sec=sys)"
    compare srv:srv/inner "$D/srv *(ro,fsid=0)" "$D/srv/inner $FAR(rw,no_root_squash)"
    compare srv:srv/inner "$D/srv/inner *(rw,mountpoint)" "$D/home *(rw)"
    # A NAS with bind mounts.
    compare nas:nas/media "$D/nas *(ro,fsid=0,root_squash)" "$D/nas/media $FAR(fsid=7,rw,subtree_check,insecure)"
    compare nas:nas/tmp "$D/nas *(rw,$usual)" "$D/nas/tmp $FAR(rw,nohide,fsid=8)"
    # Slips.
    compare home:unplugged "$D/unplugged *(rw)" "$D/home *(rw)"
    compare home:srv "$D/home *(rw)" "$D/srv *(rw,no_subtree,check)"

    echo "$D/srv $FAR(rw)" | tee /etc/exports.d/zfs.exports >/etc/exports.d/old.exports.bak
    compare home:srv "$D/home *(ro)"
    printf '%s\n' '[mountd]' 'manage-gids=y' >/etc/nfs.conf
    restart_mountd
    compare home "$D/home *(rw)"
    ((DIFFERENCES == 0)) || die "$DIFFERENCES of $FILES exports files had another effect"
    say "$FILES exports files had the same effect on both servers"
}

restart_mountd() {
    kill -TERM "$MOUNTD_PID"
    wait "$MOUNTD_PID" || true
    "$LINUX_SERVER/rpc.mountd" --foreground --port "$LINUX_MOUNT_PORT" &>/dev/null &
    MOUNTD_PID=$!
    wait_until linux_server_answers
}

# compare FOLDER[:FOLDER...] LINE...
compare() {
    local theirs ours
    printf '%s\n' "${@:2}" >/etc/exports
    "$LINUX_SERVER/exportfs" -ra 2>/dev/null || true
    "$LINUX_SERVER/exportfs" -f
    theirs=$(survey "$1" "$LINUX_NFS_PORT" "$LINUX_MOUNT_PORT")
    start_server "$PACENFS" serve --config /etc/exports --state-dir state --listen "0.0.0.0:$OWN_PORT" --portmap off
    ours=$(survey "$1" "$OWN_PORT" "$OWN_PORT")
    stop_server
    FILES=$((FILES + 1))
    ((FILES > 1)) || [[ $theirs == *"wrote as $USER_ID:"* ]] || die "Linux's server served no one: $theirs"
    if [[ $ours != "$theirs" ]]; then
        DIFFERENCES=$((DIFFERENCES + 1))
        printf '%s\n' "${@:2}" "Linux:" "$theirs" "pacenfs:" "$ours"
    fi
}

# survey FOLDERS PORT MOUNT_PORT: prints what each user of each client can do in each folder.
survey() {
    local folders folder address uid
    IFS=: read -ra folders <<<"$1"
    for folder in "${folders[@]}"; do
        for address in "$NEAR" "$FAR"; do
            EXPORT=$D/$folder mount_nfs tcp "$address" "$2" "mountport=$3,lookupcache=none" 2>/dev/null || continue
            for uid in 0 "$USER_ID"; do
                echo "$folder for $uid at $address: $(probe "$uid")"
                [[ ! -e $D/$folder/new ]] || stat -c 'wrote as %u:%g' "$D/$folder/new"
                [[ ! -e $D/$folder/new ]] || rm "$D/$folder/new"
            done
            unmount_nfs
        done
    done
}

# probe UID: prints what it can read, and tries to make a file.
probe() {
    # shellcheck disable=SC2016
    setpriv --reuid "$1" --regid "$1" --clear-groups sh -c '
        for file in nfs/* nfs/*/all; do read -r text <"$file" && printf "%s=%s " "${file#nfs/}" "$text"; done
        true >nfs/new' 2>/dev/null || true
}
