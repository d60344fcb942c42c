# shellcheck shell=bash
# The OCI image, unpacked and started by crun with one empty volume, in a network of its own. A mount goes on working
# when the container is killed and made anew.

# Those of image/kubernetes.yaml, which Docker grants too.
CAPABILITIES=$(sed -n 's/^ *add: \[\(.*\)\]/\1/p' "$HERE/../../packaging/image/kubernetes.yaml")

variants() { echo tcp; }

host() {
    need_packages crun skopeo
    use_stock_kernel
    local archive
    archive=$(OUT=. "$HERE/../../packaging/build" image)
    # Engines read it in one of these two ways.
    skopeo inspect "docker-archive:$archive" >/dev/null
    skopeo --insecure-policy copy --quiet "oci-archive:$archive" oci:layout:image
    umoci unpack --image layout:image bundle
    grep -q "image: $(tar -xOf "$archive" manifest.json | jq -r '.[0].RepoTags[0]')$" "$HERE"/../../packaging/image/compose.yaml
    chroot bundle/rootfs /lib64/ld-linux-x86-64.so.2 --list /usr/lib/x86_64-linux-gnu/libgssapi_krb5.so.2 >/dev/null
    grep -q "BEGIN CERTIFICATE" bundle/rootfs/etc/ssl/certs/ca-certificates.crt
    make_disk ext4
    attach_disk disk.raw
    in_guest guest "$1" "$WORK/bundle"
}

guest() {
    BUNDLE=$2
    busybox mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir volume
    busybox mount -t ext4 /dev/vda volume
    ip netns add container
    ip link add container type veth peer name eth0 netns container
    ip address add 10.1.1.1/24 dev container
    ip link set container up
    ip -netns container address add 10.1.1.2/24 dev eth0
    ip -netns container link set eth0 up
    ip -netns container link set lo up

    start_container first --allow 10.1.1.1
    mount_nfs "$1" 10.1.1.2 2049
    "${AS_USER[@]}" sh -c 'mkdir nfs/folder && echo before >nfs/folder/file'
    expect_equal "the file's owner" "$(stat -c %u volume/export/folder/file)" "$USER_ID"
    # As under systemd.
    echo 2 >/proc/sys/fs/protected_regular
    echo "from a squashed root" >nfs/greeting
    contain exec first pacenfs exports | grep /data/export
    say "the image serves its volume"

    exec 3<nfs/folder/file
    contain kill first KILL
    wait "$SERVER_PID" 2>/dev/null || true
    start_container second --allow 10.1.1.1 3<&-
    forget_cached_files
    expect_equal "the open file" "$(cat <&3)" before
    exec 3<&-
    "${AS_USER[@]}" sh -c 'echo after >>nfs/folder/file'
    expect_equal "the file on the volume" "$(xargs <volume/export/folder/file)" "before after"
    unmount_nfs
    stop_server
    say "a new container took the old one's handles"
}

contain() {
    crun --cgroup-manager disabled "$@"
}

# start_container NAME ARGUMENT...: as an engine would, on a fresh layer over the image.
start_container() {
    mkdir -p "$1"/{rootfs,changes,work}
    busybox mount -t overlay -o "lowerdir=$BUNDLE/rootfs,upperdir=$1/changes,workdir=$1/work" overlay "$1/rootfs"
    jq --arg volume "$WORK/volume" --arg capabilities "$CAPABILITIES" '
        .process.terminal = false
        | .process.args += $ARGS.positional
        | .process.capabilities = ($capabilities | split(", ") | map("CAP_" + .) | {bounding: ., effective: ., permitted: .})
        | del(.linux.resources)
        | (.linux.namespaces[] | select(.type == "network")).path = "/run/netns/container"
        | (.mounts[] | select(.destination == "/data")) |= {destination, type: "bind", source: $volume, options: ["rbind"]}
    ' "$BUNDLE/config.json" --args -- "${@:2}" >"$1/config.json"
    start_server crun --cgroup-manager disabled run --bundle "$1" "$1"
}
