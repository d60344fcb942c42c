# shellcheck shell=bash
# Runs an S3 service on the host's loopback, in $WORK, with the bucket `export`. Needs harness.sh and $SERVICE_PROGRAM.

KEY_ID=testwriterid SECRET=testwritersecret READER_ID=testreaderid READER_SECRET=testreadersecret
BUCKET=s3://export/prefix

# Starts it, points the AWS variables at it, and sets SERVICE_PID.
start_service() {
    unset "${!AWS_@}"
    local base
    base=$(free_ports)
    export AWS_ACCESS_KEY_ID=$KEY_ID AWS_SECRET_ACCESS_KEY=$SECRET AWS_REGION=us-east-1
    export AWS_ENDPOINT_URL=http://127.0.0.1:$((base + 6)) no_proxy=127.0.0.1 NO_PROXY=127.0.0.1
    # Whatever goes wrong, nothing asks a real metadata service.
    export AWS_METADATA_ENDPOINT=$AWS_ENDPOINT_URL AWS_EC2_METADATA_DISABLED=true

    mkdir service
    SERVICE_SOCKETS=()
    trap 'end_all $?' EXIT
    "start_$(basename "$SERVICE_PROGRAM")" "$base"
    expect_equal "the service's listeners beyond loopback" \
        "$(ss -Hltunp | awk -v own="pid=$SERVICE_PID," 'index($0, own) && $5 !~ /^127\.0\.0\.1:/')" ""
}

# launch_service ARGUMENT...
launch_service() {
    env -C service -u AWS_ACCESS_KEY_ID -u AWS_SECRET_ACCESS_KEY "$SERVICE_PROGRAM" "$@" >service.log 2>&1 &
    SERVICE_PID=$!
    wait_until service_is_ready
}

# start_weed FIRST_PORT
start_weed() {
    local base=$1
    # It offers no way to put these elsewhere.
    SERVICE_SOCKETS=(/tmp/seaweedfs-{master-grpc-$((base + 1)),volume-grpc-$((base + 3)),filer-grpc-$((base + 5)),s3-grpc-$((base + 7))}.sock)
    cat >service/s3.json <<END
{"identities": [
  {"name": "writer", "actions": ["Admin"], "credentials": [{"accessKey": "$KEY_ID", "secretKey": "$SECRET"}]},
  {"name": "reader", "actions": ["Read", "List"], "credentials": [{"accessKey": "$READER_ID", "secretKey": "$READER_SECRET"}]}
]}
END
    launch_service -logtostderr server -dir=. \
        -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none \
        -master.port="$base" -master.port.grpc=$((base + 1)) -master.volumeSizeLimitMB=4096 \
        -volume.port=$((base + 2)) -volume.port.grpc=$((base + 3)) -volume.max=64 -volume.minFreeSpace=100MiB \
        -filer -filer.port=$((base + 4)) -filer.port.grpc=$((base + 5)) -filer.localSocket=filer.sock \
        -s3 -s3.port=$((base + 6)) -s3.port.grpc=$((base + 7)) -s3.localSocket=s3.sock -s3.port.iceberg=0 \
        -s3.config=s3.json
}

# start_versitygw FIRST_PORT
start_versitygw() {
    mkdir service/{buckets,users}
    jq -n --arg id "$READER_ID" --arg secret "$READER_SECRET" \
        '{accessAccounts: {($id): {access: $id, secret: $secret, role: "user"}}}' >service/users/users.json
    launch_service --port "127.0.0.1:$(($1 + 6))" --access "$KEY_ID" --secret "$SECRET" --iam-dir "$WORK/service/users" \
        --keep-alive --quiet posix "$WORK/service/buckets"
    jq -n --arg id "$READER_ID" '{Version: "2012-10-17", Statement: [{Effect: "Allow", Principal: {AWS: [$id]},
        Action: ["s3:GetObject", "s3:ListBucket"], Resource: ["arn:aws:s3:::export", "arn:aws:s3:::export/*"]}]}' |
        s3 'export?policy=' -X PUT --data-binary @-
}

# Prints the first of eight free ports, below those that the system hands out.
free_ports() {
    local base
    while base=$((20000 + SRANDOM % 1200 * 10)); [[ $(ss -Htan "sport >= :$base and sport < :$((base + 8))") ]]; do :; done
    echo "$base"
}

service_is_ready() {
    [[ -d /proc/$SERVICE_PID ]] || die "the service ended at its start: $(tail -n 5 service.log)"
    s3 export -X PUT &>/dev/null || true
    s3 export/ready -X PUT --data-binary "$(printf '%02000d' 0)" &>/dev/null || { sleep 0.3 && false; }
}

end_all() {
    # shellcheck disable=SC2046 # a list of ids
    kill -KILL $(jobs -p) 2>/dev/null || true
    rm -f "${SERVICE_SOCKETS[@]}"
    clean_up "$1"
}

# s3 PATH [CURL_OPTION...]: makes a signed request.
s3() {
    curl --silent --show-error --fail --max-time 60 --aws-sigv4 aws:amz:us-east-1:s3 --user "$KEY_ID:$SECRET" \
        --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "${@:2}" "$AWS_ENDPOINT_URL/$1"
}

# Prints how many data objects the file system has, up to a thousand.
data_objects() {
    s3 'export?list-type=2&prefix=prefix%2Fdata%2F' | awk '{ count += gsub(/<Key>/, "") } END { print count + 0 }'
}

# serve_bucket [OPTION...]: starts a server that has never run before, as on another machine.
# shellcheck disable=SC2120 # most callers give none
serve_bucket() {
    local state
    state=$(mktemp -d -p "$WORK" state.XXXXXX)
    start_server "$PACENFS" serve "$BUCKET" --listen "127.0.0.1:${PORT:-0}" --state-dir "$state" --no-root-squash "$@"
}
