//! Says in words what a configuration means.

use std::path::Path;

use super::export::{ClientRule, ExportConfig, Options, Ports, Source};
use super::hosts::Hosts;
use super::model::{Config, Format};
use super::protection::joined;
use pacenfs::Squash;

use crate::units::format_size;

const WITHOUT_ROOT: &str = "\nA server without root acts as its own user. A client gets fewer rights \
    only where the file itself squashes it, or if it is another account on a local mount.";

pub(crate) fn describe(config: &Config) -> String {
    let address = config.address();
    let mut lines = vec![format!("It listens on {address}, TCP and UDP.")];
    if config.listens_for_its_clients() {
        lines.push(
            "That is every address, since it names other machines; --listen chooses one.".into(),
        );
    }
    let settings = config.given.values().filter(|&(key, _)| key != "listen");
    lines.extend(settings.map(|(key, value)| format!("It sets {key} to {}.", value.display())));
    for export in &config.exports {
        lines.push(String::new());
        lines.extend(describe_export(export, config.settings.security.has_tls()));
    }
    if config.exports.iter().any(|export| export.rules.len() > 1) {
        let order = match config.format {
            Format::Exports => "They are shown in the order that exports(5) gives them.",
            Format::Toml | Format::Flags => "They are in the file's order.",
        };
        lines.push(format!(
            "\nA client gets the first of an export's rules that it matches. {order}"
        ));
    }
    if !rustix::process::geteuid().is_root() {
        lines.push(WITHOUT_ROOT.into());
    }
    lines.join("\n") + "\n"
}

fn describe_export(export: &ExportConfig, has_tls: bool) -> Vec<String> {
    if export.is_mistyped {
        return vec![format!("{}: withheld until its mistake is mended", show(&export.name()))];
    }
    let what = match &export.source {
        Source::Directory(_) => "a directory".into(),
        Source::Memory(size) => format!("up to {} in memory, lost at exit", format_size(*size)),
        Source::Bucket(url) if export.is_read_only() => {
            format!("{}, following its writer", url.as_str())
        }
        Source::Bucket(url) => format!("{}, as its writer or a standby", url.as_str()),
    };
    let mut lines = vec![format!("{}: {what}", show(&export.name()))];
    let aliases = export.paths().into_iter().skip(1);
    lines.extend(aliases.map(|path| format!("  also mounted as {}", show(&path))));
    for point in &export.mount_points {
        lines.push(format!("  served only while {} is a mount point", show(point)));
    }
    let bytes = export.max_total_bytes_per_second.map(|bytes| format_size(bytes.get()));
    let calls = export.max_total_calls_per_second.map(|calls| format!("{calls} calls"));
    for most in bytes.into_iter().chain(calls) {
        lines.push(format!("  at most {most} a second for all clients together"));
    }
    lines.extend(export.denied.iter().map(|rule| format!("  never for {}", rule.hosts)));
    for rule in &export.rules {
        lines.push(format!("  for {}:", rule.hosts));
        lines.push(format!("    {}", describe_options(&rule.options).join("; ")));
        lines.extend(describe_protection(rule, has_tls).map(|it| format!("    {it}")));
        if rule.hosts != Hosts::Local && !rule.needs_certificate() && rule.options.has_sys() {
            lines.extend(describe_trust(&rule.hosts, &rule.options).map(|it| format!("    {it}")));
        }
    }
    lines
}

/// In quotes if it has a character that would otherwise not show.
fn show(path: &Path) -> String {
    let plain =
        path.to_str().filter(|text| !text.contains(char::is_control) && !text.ends_with(' '));
    plain.map_or_else(|| format!("{path:?}"), String::from)
}

fn describe_protection(rule: &ClientRule, has_tls: bool) -> impl Iterator<Item = String> {
    let usual = if rule.needs_certificate() { "mtls" } else { "tls:mtls" };
    let channels = rule.options.channels.as_deref().map(joined).or(has_tls.then(|| usual.into()));
    let flavors = rule.options.flavors.as_deref().map(joined);
    let channels = channels.map(|list| format!("only with xprtsec={list}"));
    channels.into_iter().chain(flavors.map(|list| format!("only with sec={list}")))
}

/// Whose uid a server that root runs believes, where the options do not say it already.
fn describe_trust(hosts: &Hosts, options: &Options) -> Option<&'static str> {
    Some(match options.ports {
        _ if options.squash == Squash::All || options.uid.is_some() => return None,
        Ports::Privileged => return None,
        Ports::Any => "any user there can claim any uid, from any port",
        Ports::AsNeeded if hosts.is_loopback() => {
            "other accounts act as themselves, if root runs the server"
        }
        Ports::AsNeeded if options.read_only => "calls from ports above 1023 are anonymous",
        Ports::AsNeeded => {
            "other machines must call from ports below 1024, if root runs the server"
        }
    })
}

fn describe_options(options: &Options) -> Vec<String> {
    let access = match (options.read_only, options.sync) {
        (true, _) => "read-only",
        (false, true) => "read and write",
        (false, false) => "read and write, answered before it is durable",
    };
    let anonymous = format!("uid {}, gid {}", options.anonymous_uid, options.anonymous_gid);
    let is_squashed =
        |uid| options.squash == Squash::All || uid == 0 && options.squash == Squash::Root;
    let identity = match options.squash {
        _ if options.uid.is_some_and(is_squashed) => format!("everyone acts as {anonymous}"),
        _ if let Some(uid) = options.uid => format!("everyone acts as uid {uid}"),
        Squash::None => "root acts as root".into(),
        Squash::Root => format!("root acts as {anonymous}"),
        _ => format!("everyone acts as {anonymous}"),
    };
    let further = [
        (options.ports == Ports::Privileged).then(|| "only from ports below 1024".into()),
        options.look_up_groups.then(|| "groups are looked up on the server".into()),
        options.owned_by_caller.then(|| "files appear to be the caller's".into()),
        (!options.acls).then(|| "ACLs cannot be read or set".into()),
        (!options.readdir_plus).then(|| "no READDIRPLUS".into()),
        options.short_ids.then(|| "file ids and cookies of 32 bits".into()),
        options.hide_mounts.then(|| "mounts inside it are hidden".into()),
        options.nohide.then(|| "shown in the export above it".into()),
        (options.weight.get() > 1).then(|| format!("weight {}", options.weight)),
        (options.max_bytes_per_second)
            .map(|bytes| format!("at most {} a second each", format_size(bytes.get()))),
        options.max_calls_per_second.map(|calls| format!("at most {calls} calls a second each")),
    ];
    [access.into(), identity].into_iter().chain(further.into_iter().flatten()).collect()
}
