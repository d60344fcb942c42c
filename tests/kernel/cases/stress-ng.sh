# shellcheck shell=bash
# stress-ng's file stressors run side by side, with verification. Each must do its work without a failure, and leave
# nothing behind.
#
#   STRESSORS='NAME ...'   only these

# shellcheck source=tests/kernel/stores.sh
source "$HERE/stores.sh"

USUAL_MOUNTS='memory-udp xfs-tcp'
# How many of its operations each makes. These work in a given folder, and need nothing that NFSv3 lacks.
declare -A OPERATIONS=(
    [access]=1 [chdir]=1 [chmod]=1 [chown]=2 [copy-file]=1 [dentry]=16 [dir]=16 [dirdeep]=8 [dirmany]=16 [filename]=4
    [hdd]=64 [iomix]=50 [link]=1 [mknod]=8 [msync]=4 [readahead]=16 [rename]=16 [seek]=16 [symlink]=1 [touch]=16
    [utime]=2
)
# These make thousands of calls at the least, which is slow under emulation. They run only when named.
SLOW=(link symlink)
# The defaults are for large disks. These go first: a stressor ignores what follows the next stressor.
SIZES=(
    --chdir-dirs 64 --copy-file-bytes 128M --dentries 16 --dir-dirs 64 --dirdeep-inodes 64 --hdd-bytes 2M
    --iomix-bytes 1M --msync-bytes 1M --readahead-bytes 1M --seek-size 4M --filename-opts posix
)

variants() { echo stores; }

host() {
    local stressor stressors=()
    for stressor in ${STRESSORS:-${!OPERATIONS[*]}}; do
        [[ -v OPERATIONS[$stressor] ]] || die "'$stressor' in STRESSORS is not one of: ${!OPERATIONS[*]}"
        [[ -z ${STRESSORS:-} && " ${SLOW[*]} " == *" $stressor "* ]] || stressors+=("$stressor")
    done
    in_guest_with_stores on_each_mount stress "${stressors[@]}"
}

stress() {
    local stressor options=()
    for stressor; do
        options+=("--$stressor" 1 "--$stressor-ops" $((${OPERATIONS[$stressor]} * SCALE)))
    done
    # Some stressors report a failure and still exit with 0. One kind is let pass: the client keeps an open file that is
    # removed under another name until its reads ahead have ended, which can be after the stressor's rmdir.
    local early_rmdir="rmdir 'nfs/[^/]*' failed, errno=39"
    if ! stress-ng "${SIZES[@]}" "${options[@]}" --verify --metrics-brief --temp-path nfs >stress.log 2>&1 ||
        grep -qE '^stress-ng: (fail|error)' <(grep -v "$early_rmdir" stress.log); then
        die "$MOUNT: $(<stress.log)"
    fi
    for stressor; do
        grep -qE "\] $stressor +[1-9][0-9]* " stress.log || die "$MOUNT: $stressor did nothing: $(<stress.log)"
    done
    local left folder
    left=$(ls -A nfs)
    for folder in $left; do
        grep -qF "rmdir 'nfs/$folder' failed" stress.log || die "$MOUNT: $folder was left behind"
        wait_until rmdir "nfs/$folder"
    done
    say "$MOUNT: $# stressors passed"
}
