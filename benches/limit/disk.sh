# shellcheck shell=bash
# The concurrency limit on ext4, on a drive that QEMU holds to 400 reads a second. It is a case for the guest of
# tests/kernel:
#
#   CASES=$PWD/benches/limit tests/kernel/run disk

# shellcheck source=benches/limit/compare.sh
source "$CASES/compare.sh"

variants() { echo ext4; }

host() {
    make_disk ext4
    QEMU_EXTRA+=(-drive "file=disk.raw,format=raw,if=virtio,cache=unsafe,throttling.iops-read=400")
    in_guest guest
}

guest() {
    mount_disk ext4
    # So that the reads reach the drive, and the program is not read again from the host.
    install "$PACENFS" pacenfs
    PACENFS=$WORK/pacenfs
    while echo 1 >/proc/sys/vm/drop_caches; do sleep 0.2; done &
    compare_limits serve_disk root
}
