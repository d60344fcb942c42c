# shellcheck shell=bash
# What starts and what is refused, fencing, and read-only servers. It needs no guest: the client is libnfs.

# shellcheck source=tests/s3/seaweed.sh
source "$CASES/../seaweed.sh"

variants() { echo libnfs; }

host() {
    head -c 9M /dev/urandom >random
    start_seaweed
    refuse_bad_starts
    serve_from_a_file
    follow_with_keys_that_only_read
    fence_the_first_writer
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
    "$PACENFS" check config.toml | grep "^/export: $BUCKET, taking over" >/dev/null
    AWS_SECRET_ACCESS_KEY=wrongkey start_bucket_server "$PACENFS" serve --config config.toml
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

fence_the_first_writer() {
    serve_bucket
    local first=$SERVER_PID first_url status=0
    expect_refusal 'stop the program that has this port' "$BUCKET"
    nfs-cp random "$(url second)" >/dev/null
    first_url=$(url late)

    PORT=0
    serve_bucket
    ! timeout 5 nfs-cp random "$first_url&autoreconnect=0" &>/dev/null || die "a fenced server took a file"
    wait "$first" || status=$?
    expect_equal "the fenced server's status" "$status" 1
    grep -q "^pacenfs: $BUCKET: another server has taken over" server.log
    nfs-cat "$(url second)" | cmp random
    stop_server
    say "a second writer fences the first, unless it cannot get its port"
}
