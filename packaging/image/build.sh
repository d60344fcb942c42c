# shellcheck shell=bash disable=SC2154 # packaging/build sets the variables.

# The C library, a shell for the entry point, and Kerberos's library with what it needs.
IMAGE_PACKAGES=(
    libc6 libgcc-s1 gcc-12-base busybox ca-certificates
    libgssapi-krb5-2 libcom-err2 libk5crypto3 libkeyutils1 libkrb5-3 libkrb5support0
)

build_image() {
    need_packages umoci
    mkdir root
    (cd root && add_debian_packages && add_system_files && add_pacenfs)
    find root -exec touch --no-dereference --date "@$SOURCE_DATE_EPOCH" {} +

    local image=layout:$VERSION created architecture
    created=$(date --utc --iso-8601=seconds --date "@$SOURCE_DATE_EPOCH")
    umoci init --layout layout
    umoci new --image "$image"
    # Whoever runs this, the files are root's.
    tar --create --sort name --owner 0 --group 0 --numeric-owner --directory root --file layer.tar .
    umoci raw add-layer --image "$image" --history.created "$created" layer.tar
    umoci config --image "$image" --no-history --created "$created" \
        --config.entrypoint /usr/bin/pacenfs-entrypoint --config.workingdir / --config.stopsignal SIGTERM \
        --config.env PATH=/usr/bin:/bin --config.env XDG_STATE_HOME=/data/state --config.volume /data \
        --config.exposedports={111,2049}/{tcp,udp} \
        --config.label=org.opencontainers.image.{title=pacenfs,version="$VERSION",description="$SUMMARY"}
    umoci gc --layout layout
    (cd layout && name_image "localhost/pacenfs:$VERSION")
    architecture=$(dpkg --print-architecture)
    tar --create --sort name --owner 0 --group 0 --numeric-owner --mode a+rX --mtime "@$SOURCE_DATE_EPOCH" \
        --directory layout --file "made/pacenfs_${VERSION}_$architecture.oci.tar" oci-layout index.json manifest.json blobs
}

# Lists them in status.d too, where scanners look for what an image without dpkg holds.
add_debian_packages() {
    local package download=(apt-get -qq -o APT::Sandbox::User=root download "${IMAGE_PACKAGES[@]}")
    mkdir -p ../downloads var/lib/dpkg/status.d usr/{bin,lib,lib64}
    ln -s usr/{bin,lib,lib64} .
    (cd ../downloads && { "${download[@]}" || { apt-get -qq update && "${download[@]}"; }; }) >&2
    for package in ../downloads/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --no-same-owner
        dpkg-deb --field "$package" >"var/lib/dpkg/status.d/$(dpkg-deb --field "$package" Package)"
    done
    cat usr/share/ca-certificates/*/*.crt >etc/ssl/certs/ca-certificates.crt
    find usr/share/doc -type f ! -name copyright -delete
    rm -rf usr/lib/*/gconv usr/sbin usr/share/{ca-certificates,gdb,initramfs-tools,lintian,man}
    usr/bin/busybox --list | grep -vx busybox | xargs -I {} ln -s busybox usr/bin/{}
}

add_system_files() {
    mkdir data dev proc root run sys
    mkdir -m 1777 tmp var/tmp
    printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/nonexistent:/bin/false >etc/passwd
    printf '%s\n' root:x:0: nogroup:x:65534: >etc/group
    printf '%s\n' "passwd: files" "group: files" "hosts: files dns" "netgroup: files" >etc/nsswitch.conf
    cp /usr/lib/os-release etc/
    cp -a /usr/share/common-licenses usr/share/
}

add_pacenfs() {
    install "$FILES/usr/bin/pacenfs" usr/bin/
    install "$here/image/entrypoint" usr/bin/pacenfs-entrypoint
    install -D -m 644 -t usr/share/doc/pacenfs "$FILES"/usr/share/doc/pacenfs/{LICENSE-*,THIRD-PARTY-NOTICES}
}

# Podman and containerd take the name from the index. Docker's classic store reads only manifest.json.
name_image() {
    local index manifest
    index=$(jq --arg name "$1" '.manifests[0].annotations["io.containerd.image.name"] = $name' index.json)
    echo "$index" >index.json
    manifest=$(jq --raw-output '.manifests[0].digest | sub(":"; "/")' index.json)
    jq --arg name "$1" 'def file: "blobs/" + (.digest | sub(":"; "/"));
        [{Config: (.config | file), RepoTags: [$name], Layers: (.layers | map(file))}]' "blobs/$manifest" >manifest.json
}
