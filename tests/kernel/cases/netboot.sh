# shellcheck shell=bash
# A guest serves config/netboot.toml. Two more machines boot from it in turn, over a cable of their own and knowing no
# port: U-Boot loads a file, and Linux runs with its root there.

variants() { echo u-boot-and-linux; }

CONFIG=$HERE/../../config/netboot.toml
SERVER=10.0.0.1
BOARD=10.0.0.101
CABLE=stream,id=cable,addr.type=unix,addr.path=cable.sock
MACHINE=(-accel tcg -nodefaults -no-reboot -display none -serial stdio
    -netdev "$CABLE,server=off" -device "virtio-net-pci,netdev=cable,romfile=")

# Not a multiple of any read size.
image() {
    head -c 500123 "$KERNEL/bzImage"
}

host() {
    need_packages qemu-system-arm u-boot-qemu
    QEMU_EXTRA+=(-netdev "$CABLE,server=on" -device "virtio-net-pci,netdev=cable,mac=52:54:00:00:00:01,romfile=")
    in_guest serve_boards &
    local server=$!
    trap 'cat qemu.pid board.pid 2>/dev/null | xargs -r kill -KILL 2>/dev/null || true' EXIT
    until grep -qs 'waiting for boards' console.log; do
        kill -0 "$server" || die "the server's guest ended early"
        sleep 0.2
    done
    load_with_u_boot
    boot_linux "$server"
}

# board ARCHITECTURE QEMU-ARGUMENT...: runs a machine with its console in board.log.
board() {
    timeout --foreground --signal KILL "$GUEST_LIMIT" \
        "qemu-system-$1" -pidfile board.pid "${MACHINE[@]}" "${@:2}" >board.log
}

load_with_u_boot() {
    local keyboard sum
    mkfifo keys
    exec {keyboard}<>keys
    board aarch64 -machine virt -cpu cortex-a57 -bios /usr/lib/u-boot/qemu_arm64/u-boot.bin <keys &
    local machine=$!
    wait_until stops_autoboot "$keyboard"
    # In one line, since a running command swallows what is typed. The file is reached through a symbolic link.
    echo "setenv ipaddr $BOARD; nfs 0x41000000 $SERVER:/rootfs/boot/image;" \
        "crc32 0x41000000 \$filesize; poweroff" >&"$keyboard"
    wait "$machine"
    # gzip ends its output with the CRC-32 and the length.
    read -r sum _ < <(image | gzip | tail -c 8 | od -An -tx4)
    grep -q "==> $sum" board.log || die "U-Boot did not load a file with the checksum $sum: $(tail -n 20 board.log)"
    say "U-Boot loaded the file, and its checksum matches"
}

stops_autoboot() {
    grep -qs '^=> ' board.log && return
    echo >&"$1"
    false
}

# boot_linux PID: that of the server's guest, which ends once the board has written to it.
boot_linux() {
    local options
    options=$(sed -n 's/^# *\(root=\/dev\/nfs .*\)/\1/p' "$CONFIG")
    board x86_64 -cpu qemu64 -m 128 -kernel "$KERNEL/bzImage" </dev/null \
        -append "console=ttyS0 quiet no_timer_check panic=-1 reboot=t ${options/ip=dhcp/ip=$BOARD:::255.255.255.0::eth0:off}" &
    # The board could not end by itself without its root, unless its kernel panics.
    wait -n "$1" $!
    grep -q "^$SERVER:/rootfs / nfs ro,.*vers=3" board.log || die "Linux did not boot from NFS: $(tail -n 20 board.log)"
    grep -q '^guest finished with status 0' console.log || die "the board wrote nothing: $(tail -n 20 board.log)"
    say "Linux booted with its root on the server"
}

serve_boards() {
    busybox ip address add "$SERVER/24" dev eth1
    busybox ip link set eth1 up
    busybox mount -t tmpfs tmpfs /srv
    busybox mount -t tmpfs tmpfs /var/lib
    mkdir -p /srv/netboot/{board1,rootfs/{bin,boot,dev,mnt,proc,sbin}}
    make_root /srv/netboot/rootfs
    start_server "$PACENFS" serve --config "$CONFIG"
    say "waiting for boards"
    # The host ends this guest if a board fails.
    until [[ -s /srv/netboot/board1/booted ]]; do sleep 0.5; done
    stop_server
}

make_root() {
    image >"$1/boot/image-1"
    ln -s image-1 "$1/boot/image"
    cp /bin/busybox "$1/bin/"
    cat >"$1/sbin/init" <<END
#!/bin/busybox sh
/bin/busybox mount -t proc proc /proc
/bin/busybox grep ' / ' /proc/mounts
/bin/busybox mount -t nfs -o vers=3,nolock,addr=$SERVER $SERVER:/board1 /mnt
echo yes >/mnt/booted || exit
while :; do /bin/busybox sleep 60; done
END
    chmod +x "$1/sbin/init"
}
