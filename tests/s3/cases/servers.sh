# shellcheck shell=bash
# What starts and what is refused, standbys, and read-only servers. It needs no guest: the client is libnfs.

# shellcheck source=tests/s3/service.sh
source "$CASES/../service.sh"

variants() { echo libnfs; }

host() {
    head -c 9M /dev/urandom >random
    start_service
    refuse_bad_starts
    serve_from_a_file
    follow_with_keys_that_only_read
    take_turns_as_the_writer
    ! grep -e "$KEY_ID" -e "$SECRET" -e "$READER_ID" -e "$READER_SECRET" -e wrongkey server.log || die "a key is in the log"
}

# With both ports given, libnfs asks no portmapper.
url() {
    echo "nfs://127.0.0.1/export/$1?nfsport=$PORT&mountport=$PORT&uid=0&gid=0"
}

# expect_refusal WORDS ARGUMENT...
expect_refusal() {
    local status=0
    timeout 90 "$PACENFS" serve --listen "127.0.0.1:${PORT:-0}" --state-dir state --log-level trace "${@:2}" \
        2>refusal >/dev/null || status=$?
    cat refusal >>server.log
    expect_equal "the status of a refusal" "$status" 1
    grep -q "$1" refusal || die "expected '$1', got: $(<refusal)"
}

refuse_bad_starts() {
    s3 export/photos/cat.jpg -X PUT --data-binary meow
    AWS_ACCESS_KEY_ID=wrongkey expect_refusal 'refused the credentials.*InvalidAccessKeyId' "$BUCKET"
    AWS_SECRET_ACCESS_KEY=wrongkey expect_refusal 'refused the credentials.*SignatureDoesNotMatch' "$BUCKET"
    AWS_ACCESS_KEY_ID=$READER_ID AWS_SECRET_ACCESS_KEY=$READER_SECRET expect_refusal 'refused.*AccessDenied' "$BUCKET"
    expect_refusal 'the bucket does not exist' s3://missing/prefix
    expect_refusal 'holds something else.*photos/cat.jpg' s3://export/photos
    expect_refusal 'holds no file system yet' "$BUCKET" --read-only
    say "bad starts are refused by name"
}

serve_from_a_file() {
    printf '%s\n' '[default]' "aws_access_key_id = $KEY_ID" "aws_secret_access_key = $SECRET" >keys
    printf '%s\n' 'listen = "127.0.0.1:0"' 'state_dir = "state"' 'log_level = "trace"' 's3_credentials = "keys"' \
        's3_size_limit = "10MiB"' '[[export]]' "path = \"$BUCKET\"" >config.toml
    "$PACENFS" check config.toml | grep "^/export: $BUCKET, as its writer" >/dev/null
    AWS_SECRET_ACCESS_KEY=wrongkey start_server "$PACENFS" serve --config config.toml
    kill -HUP "$SERVER_PID"
    wait_until grep -q reloaded server.log
    nfs-cp random "$(url first)" >/dev/null
    ! nfs-cp random "$(url too-much)" &>/dev/null || die "the size limit did not hold"
    grep -qi nospc server.log
    stop_server
    say "a file's keys, its size limit and a reload work"
}

follow_with_keys_that_only_read() {
    AWS_ACCESS_KEY_ID=$READER_ID AWS_SECRET_ACCESS_KEY=$READER_SECRET serve_bucket --read-only
    nfs-cat "$(url first)" | cmp random
    ! nfs-cp random "$(url refused)" &>/dev/null || die "a read-only server took a file"
    stop_server
    say "a read-only server needs no right to write"
}

# has_health PORT STATUS_AND_TEXT
has_health() {
    [[ $(curl --silent --write-out '%{http_code}\n' "http://127.0.0.1:$1/health" | tac | paste -s -d ' ') == "$2" ]]
}

is_closed() {
    ! (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

take_turns_as_the_writer() {
    local base first
    base=$(free_ports)
    PORT=$base serve_bucket --metrics "127.0.0.1:$((base + 1))"
    first=$SERVER_PID PORT=$base
    expect_refusal 'stop the program that has this port' "$BUCKET" --take-over

    launch_server "$PACENFS" serve "$BUCKET" --state-dir standby --listen "127.0.0.1:$((base + 2))" \
        --metrics "127.0.0.1:$((base + 3))"
    wait_until has_health $((base + 3)) "503 standby for $BUCKET"
    is_closed $((base + 2)) || die "a standby accepts connections"
    [[ $(curl --silent "http://127.0.0.1:$((base + 3))/metrics") == *$'\npacenfs_reload_failed 0\n'* ]] ||
        die "a standby does not tell of its reloads"
    nfs-cp random "$(url second)" >/dev/null
    wait_until has_health $((base + 1)) "200 ok"
    stop_server
    say "a second writer stands by"

    PORT=0
    serve_bucket --take-over
    wait_until has_health $((base + 1)) "503 standby for $BUCKET"
    wait_until is_closed "$base"
    nfs-cat "$(url second)" | cmp random
    nfs-cp random "$(url third)" >/dev/null
    stop_server

    SERVER_PID=$first PORT=$base
    wait_until has_health $((base + 1)) "200 ok"
    nfs-cat "$(url third)" | cmp random
    stop_server
    say "--take-over replaces the writer, which stands by and returns"
}
