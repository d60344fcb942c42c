# shellcheck shell=bash
# Everyday programs on a mount of the kernel's client, on the servers of guest.sh. Each job has a fresh mount, so the
# client's caches are empty and the server's are warm.

# shellcheck source=benches/compare/guest.sh
source "$CASES/guest.sh"

FOLDERS=30
FILES_PER_FOLDER=20
INPUT=/run/input
# Each is a title and a command, and works on what those before it have left.
JOBS=(
    "untar|tar -xf $INPUT/tree.tar"
    "ls -lR|ls -lR tree"
    "read a tree|tar -cf $INPUT/copy.tar tree"
    "rm -rf|rm -rf tree"
    "write a stream|dd if=$INPUT/stream of=stream bs=1M conv=fsync status=none"
    "read a stream|dd if=stream bs=1M status=none"
    "8 KiB reads|dd if=stream bs=8K count=2000 iflag=direct status=none"
    "8 KiB writes|dd if=$INPUT/stream of=stream bs=8K count=500 oflag=direct conv=notrunc status=none"
    "git clone|git clone --quiet $INPUT/tree.git clone"
    "git status|git -C clone status --short"
)

# host ROUNDS
host() {
    # Its server has access control lists, as the others do. They cost `ls -l` a call for each file.
    use_stock_kernel
    make_input
    measure "$1" "$WORK/input"
    sed -n 's/^result //p' console.log | jq -sr --from-file "$CASES/jobs.jq"
}

# A tree like a project's sources, with files of up to 12 KiB, as an archive and as a repository.
make_input() {
    local folder file git=(git -C tree -c user.name=Bench -c user.email=bench@example.invalid -c commit.gpgSign=false)
    for ((folder = 0; folder < FOLDERS; folder++)); do
        mkdir -p "tree/folder-$folder"
        for ((file = 1; file <= FILES_PER_FOLDER; file++)); do
            head -c $((file * 600 + folder)) /dev/urandom >"tree/folder-$folder/file-$file"
        done
    done
    mkdir input
    tar -cf input/tree.tar tree
    "${git[@]}" init --quiet --initial-branch main
    "${git[@]}" add .
    "${git[@]}" commit --quiet --message Tree
    git clone --quiet --bare --no-local tree input/tree.git
}

# guest ROUNDS INPUT
guest() {
    local round job server
    cp -r "$2" "$INPUT"
    head -c 64M /dev/zero >"$INPUT/stream"
    configure_git
    start_servers
    # The programs come from the host, and no server should pay for their first start.
    mkdir disk/trial
    for job in "${JOBS[@]}"; do run_job disk/trial "$job"; done
    rm -r disk/trial

    for ((round = 0; round < $1; round++)); do
        say "round $((round + 1)) of $1"
        for job in "${JOBS[@]}"; do
            for server in $(turns "$round"); do time_job "$server" "$server-$round" "$job"; done
        done
        for server in "${SERVERS[@]}"; do
            mount_server "$server"
            rm "nfs/$server-$round/stream"
            unmount_nfs
        done
    done
}

mount_server() {
    local port mount_port
    read -r port mount_port < <(ports_of "$1")
    EXPORT=$WORK/disk/export mount_nfs tcp 127.0.0.1 "$port" "mountport=$mount_port"
}

# run_job FOLDER JOB
run_job() {
    local command
    read -ra command <<<"${2#*|}"
    cd "$1" || exit
    "${command[@]}" >/dev/null
    cd "$WORK" || exit
}

# time_job SERVER FOLDER JOB
time_job() {
    local started
    mount_server "$1"
    mkdir -p "nfs/$2"
    sync
    started=${EPOCHREALTIME/./}
    run_job "nfs/$2" "$3"
    echo "result {\"job\": \"${3%%|*}\", \"server\": \"$1\", \"micros\": $((${EPOCHREALTIME/./} - started))}"
    unmount_nfs
}
