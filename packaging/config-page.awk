# Turns docs/configuration.md into the Markdown of pacenfs.toml(5). Its tables are too wide for a terminal, so each row
# becomes a term with its definition.

function unlink(text,    link, target) {
    while (match(text, /\[[^][]*\]\([^()]*\)/)) {
        link = substr(text, RSTART + 1, RLENGTH - 2)
        target = link
        sub(/\]\(.*/, "", link)
        sub(/.*\]\(/, "", target)
        sub(/#.*/, "", target)
        if (target ~ /\.md$/) link = link " (*" target "*)"
        text = substr(text, 1, RSTART - 1) link substr(text, RSTART + RLENGTH)
    }
    return text
}

function print_row(row,    cells, count, i, definition) {
    gsub(/^\| *| *\|$/, "", row)
    count = split(row, cells, / *\| */)
    if (!in_table) {
        for (i = 1; i <= count; i++) heads[i] = cells[i]
        print "*" heads[1] ":*\n"
        return
    }
    if (cells[1] ~ /^:?-+:?$/) return
    for (i = 2; i <= count; i++) {
        if (cells[i] == "") continue
        if (heads[i] == "Default") cells[1] = cells[1] " (default: " cells[i] ")"
        else if (heads[i] ~ /^(Meaning|Result|Treatment|How to write it)$/) definition = definition " " cells[i]
        else definition = definition " *" heads[i] ":* " cells[i] (cells[i] ~ /\.$/ ? "" : ".")
    }
    print cells[1] "\n:" definition "\n"
}

NR == 1 {
    print "# NAME\n\npacenfs.toml - the configuration of the pacenfs NFSv3 server\n"
    print "# SYNOPSIS\n\n*/etc/pacenfs/pacenfs.toml*\n\n# DESCRIPTION"
    next
}
/^```/ { in_code = !in_code }
in_code || /^```/ { print; next }
/^\|/ { print_row(unlink($0)); in_table = 1; next }
{ in_table = 0 }
/^## / { print toupper(substr($0, 2)); next }
/^###/ { print substr($0, 2); next }
{ print unlink($0) }
END {
    print "\n# SEE ALSO\n\n**pacenfs**(1), **pacenfs-serve**(1), **pacenfs-check**(1), **exports**(5)\n"
    print "The pages whose names end in *.md* are in */usr/share/doc/pacenfs/docs*."
}
