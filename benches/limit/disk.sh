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
    in_guest guest "${LIMITS:-}"
}

guest() {
    LIMITS=$1
    mount_disk ext4
    # So that the reads reach the drive, and the program is not read again from the host.
    install "$PACENFS" pacenfs
    PACENFS=$WORK/pacenfs
    while echo 1 >/proc/sys/vm/drop_caches; do sleep 0.2; done &
    compare_limits read_beside_a_light_client serve_disk root
}

read_beside_a_light_client() {
    # Through a pipe, so that it draws no progress on a guest's console.
    "$PACENFS" bench fairness "nfs://127.0.0.1:$PORT/export" --part reads --json 2>&1 >result.json | cat
    jq -r '.parts[0].runs[0] | .bystanders.light.procedures.READ as $light |
        "\(.calls_per_second | round) reads/s; a light READ takes \($light.p50_us / 1000 | round) ms" +
        " (median), \($light.mean_us / 1000 | round) ms (mean)"' result.json
}
