# shellcheck shell=bash disable=SC2154 # packaging/build sets the variables.
# The files that the packages have in common.

# Fills the current folder, which stands for /.
gather_files() {
    install -D --strip "$PACENFS" usr/bin/pacenfs
    strip --remove-section .comment usr/bin/pacenfs
    install -D -m 644 -t etc/pacenfs "$here/pacenfs.toml"
    mkdir etc/pacenfs/pacenfs.toml.d
    install -D -t usr/libexec/pacenfs "$here/restart-after-upgrade"
    gather_units usr/lib/systemd/system
    gather_completions usr/share
    gather_man_pages usr/share/man
    gather_docs usr/share/doc/pacenfs
}

gather_units() {
    local unit
    mkdir -p "$1"
    for unit in pacenfs.{service,socket}; do
        sed -e 's|/usr/local/bin/|/usr/bin/|g' -e '/^# Install it /d' "$top/config/$unit" >"$1/$unit"
    done
}

gather_completions() {
    mkdir -p "$1"/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
    "$PACENFS" completions bash >"$1/bash-completion/completions/pacenfs"
    "$PACENFS" completions zsh >"$1/zsh/site-functions/_pacenfs"
    "$PACENFS" completions fish >"$1/fish/vendor_completions.d/pacenfs.fish"
}

gather_man_pages() {
    mkdir -p "$1/man5"
    "$PACENFS" man --out-dir "$1/man1"
    # Code is bold, since a terminal has only one typeface.
    awk -f "$here/config-page.awk" "$top/docs/configuration.md" |
        lowdown -s -Tman --out-no-smarty -M title=pacenfs.toml -M section=5 -M source="pacenfs $VERSION" \
            -M date="$(date --utc --date "@$SOURCE_DATE_EPOCH" +%F)" |
        sed 's/\\fC/\\fB/g' >"$1/man5/pacenfs.toml.5"
    gzip --best --no-name "$1"/man?/*
}

# Laid out as in the source, so that the manual's links work.
gather_docs() {
    mkdir -p "$1/packaging/image"
    cp -r --no-preserve=mode "$top"/{README.md,CHANGELOG.md,CONTRIBUTING.md,LICENSE-*,docs,config} "$1"
    cp --no-preserve=mode "$here"/image/*.yaml "$1/packaging/image"
    print_notices >"$1/THIRD-PARTY-NOTICES"
}

# The licences of the crates in the binary ask that their notices go with it.
print_notices() (
    cd "$top" || exit
    local used host name licence folder file digest
    local -A first_with
    host=$(rustc --print host-tuple)
    used=$(cargo tree --quiet --locked --package pacenfs --all-features --edges normal,no-proc-macro --prefix none)
    echo "pacenfs contains these Rust crates."
    cargo metadata --quiet --locked --format-version 1 --all-features --filter-platform "$host" |
        jq --raw-output --arg used "$used" '
            ($used | split("\n") | map(split(" ")[:2] | join(" "))) as $used
            | .packages[] | "\(.name) v\(.version)" as $name | select(.source and ($name | IN($used[])))
            | [$name, .license // "see below", (.manifest_path | rtrimstr("/Cargo.toml"))] | @tsv' |
        while IFS=$'\t' read -r name licence folder; do
            printf '\n======== %s: %s\n' "$name" "$licence"
            for file in "$folder"/{[Ll][Ii][Cc][Ee][Nn][CcSs][Ee],COPYING,COPYRIGHT,NOTICE}*; do
                [[ -f $file ]] || continue
                digest=$(sha256sum <"$file")
                if [[ ${first_with[$digest]:-} ]]; then
                    echo "${file##*/} is the same as ${first_with[$digest]}."
                else
                    first_with[$digest]="${file##*/} of $name"
                    printf '\n-------- %s\n\n%s\n\n' "${file##*/}" "$(<"$file")"
                fi
            done
        done
)
