//! Finds nested exports where clients of the outer one would get round the inner one's rules.
//!
//! Only a mount is a border: on one file system, renames and hard links carry files across any line.
//! The comparison of two lists of rules is conservative. If it cannot prove that every client gets
//! at least as much from the inner list, it reports the pair.

use std::path::Path;

use foldhash::HashMap;

use super::clients::Clients;
use super::protection::{Channel, Choices};
use super::rules::{Ports, Rule, Squash};
use crate::error::Error;

/// Checks nested exports as a server does when it starts, without opening them. `all` has each
/// directory's true path and its rules. Where clients of an outer export would get round the rules
/// of an inner one, it returns their positions, in that order, and an [`Error::InnerExport`].
///
/// `is_border(dir, outer)` says whether another file system is, or will be, mounted on `dir`, which
/// lies inside the export `outer`.
pub fn find_bypasses(
    all: &[(&Path, &[(Clients, Rule)])],
    is_border: impl Fn(&Path, &Path) -> bool,
) -> Vec<(usize, usize, Error)> {
    let check = |(outer_at, inner_at): (usize, usize)| {
        let ((outer, outer_rules), (inner, inner_rules)) = (all[outer_at], all[inner_at]);
        let between = inner.ancestors().take_while(|dir| *dir != outer);
        let borders: Vec<_> = between.filter(|dir| is_border(dir, outer)).collect();
        // From such a border on, that export's rules count instead.
        let is_taken_over = all.iter().any(|(dir, _)| borders.contains(dir));
        let gets_there = |rule: &Rule| borders.is_empty() || !rule.mounts.are_hidden;
        let error = || Error::InnerExport { inner: inner.into(), outer: outer.into() };
        (!is_taken_over && takes_rights_away(inner_rules, outer_rules, gets_there))
            .then(|| (outer_at, inner_at, error()))
    };
    nested(all.iter().map(|&(dir, _)| Some(dir))).into_iter().filter_map(check).collect()
}

/// Each pair of positions where the second of `dirs` lies inside the first.
pub(super) fn nested<'a>(
    dirs: impl Iterator<Item = Option<&'a Path>> + Clone,
) -> Vec<(usize, usize)> {
    let dirs = dirs.enumerate().filter_map(|(at, dir)| Some((at, dir?)));
    let mut by_dir: HashMap<_, Vec<_>> = HashMap::default();
    dirs.clone().for_each(|(at, dir)| by_dir.entry(dir).or_default().push(at));
    let mut pairs = Vec::new();
    for (inner, dir) in dirs {
        let outer = dir.ancestors().skip(1).filter_map(|above| by_dir.get(above)).flatten();
        pairs.extend(outer.map(|&outer| (outer, inner)));
    }
    pairs
}

impl Rule {
    /// Whether it keeps a client from something that `other` allows.
    fn is_stricter_than(&self, other: &Self) -> bool {
        let limits = |rule: &Self| {
            [
                rule.read_only,
                rule.mounts.are_hidden,
                rule.look_up_groups,
                !rule.acls,
                rule.ports != Ports::Any,
                rule.ports == Ports::Privileged,
                rule.squash != Squash::None,
                rule.squash == Squash::All,
            ]
        };
        if self.is_denial {
            return true;
        }
        let is_another_user =
            self.squash != Squash::None && self.identify(None) != other.identify(None);
        let is_bound = self.uid.is_some() && self.uid != other.uid;
        let has_a_limit = limits(self).into_iter().zip(limits(other)).any(|(own, its)| own && !its);
        is_another_user || is_bound || has_a_limit || self.asks_more_protection_than(other)
    }

    /// Where a rule does not say, the server may or may not have TLS and Kerberos.
    fn asks_more_protection_than(&self, other: &Self) -> bool {
        if self.is_denial {
            return false;
        }
        let fewest = self.channels.unwrap_or(Choices::all_but(Channel::Clear));
        let most = other.channels.unwrap_or(Choices::all());
        let has_every_flavor =
            self.flavors.zip(other.flavors).is_some_and(|(own, its)| own.includes(its));
        self.channels != other.channels && !fewest.includes(most)
            || self.flavors != other.flavors && !has_every_flavor
    }
}

/// Whether some client may have a rule in `outer` that `counts`, and in `inner` a stricter or none.
fn takes_rights_away(
    inner: &[(Clients, Rule)],
    outer: &[(Clients, Rule)],
    counts: impl Fn(&Rule) -> bool,
) -> bool {
    outer.iter().enumerate().filter(|(_, (_, rule))| counts(rule)).any(|(at, (clients, rule))| {
        let match_earlier = |these: &Clients| {
            let passes_on = |it: &Clients, earlier: &Rule| {
                it == clients && earlier.asks_more_protection_than(rule)
            };
            outer[..at].iter().any(|(it, earlier)| it.covers(these) && !passes_on(it, earlier))
        };
        if rule.is_denial || match_earlier(clients) {
            return false;
        }
        for (inner_clients, inner_rule) in inner {
            let is_twin = |(it, twin): &(Clients, Rule)| it == inner_clients && twin == rule;
            // Its calls pass on to the same rule as outside.
            if inner_rule.asks_more_protection_than(rule) && inner.iter().any(is_twin) {
                continue;
            }
            let may_apply = inner_clients.may_overlap(clients) && !match_earlier(inner_clients);
            if may_apply && inner_rule.is_stricter_than(rule) {
                return true;
            } else if inner_clients.covers(clients) {
                return false;
            }
        }
        true
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    type Rules = Vec<(Clients, Rule)>;

    fn rule(network: &str, read_only: bool) -> (Clients, Rule) {
        (Clients::network(network.parse().unwrap()), Rule::default().read_only(read_only))
    }

    fn bypassed(exports: &[(&str, &Rules)], mount_points: &[&str]) -> Vec<(usize, usize)> {
        let all: Vec<_> = exports.iter().map(|(dir, rules)| (Path::new(dir), &rules[..])).collect();
        find_bypasses(&all, |dir, _| mount_points.iter().any(|point| dir == Path::new(point)))
            .iter()
            .map(|it| (it.0, it.1))
            .collect()
    }

    #[test]
    fn on_one_file_system_an_inner_export_may_only_give_more() {
        let holds =
            |outer: &Rules, inner| bypassed(&[("/a", outer), ("/a/b", inner)], &[]).is_empty();
        let (reads, writes) = (vec![rule("10.0.0.0/8", true)], vec![rule("10.0.0.0/8", false)]);
        assert!(holds(&reads, &writes) && holds(&writes, &writes) && !holds(&writes, &reads));

        let one_writes = vec![rule("10.0.0.1/32", false)];
        assert!(!holds(&reads, &one_writes), "the others are shut out");
        let others_read = [one_writes.clone(), reads.clone()].concat();
        assert!(holds(&reads, &others_read) && !holds(&writes, &others_read));

        let one_reads = [vec![rule("10.0.0.1/32", true)], writes.clone()].concat();
        assert!(holds(&one_reads, &one_reads) && !holds(&writes, &one_reads));
        let strangers_read = [vec![rule("192.0.2.0/24", true)], writes.clone()].concat();
        assert!(holds(&writes, &strangers_read));
    }

    #[test]
    fn a_client_that_an_inner_export_denies_must_not_come_through_the_outer() {
        let all = vec![rule("10.0.0.0/8", false)];
        let but_one = [vec![(rule("10.0.0.1/32", false).0, Rule::deny())], all.clone()].concat();
        let holds = |outer, inner| bypassed(&[("/a", outer), ("/a/b", inner)], &[]).is_empty();
        assert!(!holds(&all, &but_one) && holds(&but_one, &but_one) && holds(&but_one, &all));
    }

    #[test]
    fn every_option_that_restricts_counts() {
        let loose = vec![(Clients::anyone(), Rule::default())];
        for strict in [
            Rule::default().squash(Squash::All),
            Rule::default().privileged_port(true),
            Rule::default().look_up_groups(true),
            Rule::default().hide_mounts(true),
            Rule::default().acls(false),
            Rule::default().uid(7),
        ] {
            let strict = vec![(Clients::anyone(), strict)];
            assert_eq!(bypassed(&[("/a", &loose), ("/a/b", &strict)], &[]), [(0, 1)]);
            assert_eq!(bypassed(&[("/a", &strict), ("/a/b", &loose)], &[]), []);
        }
    }

    #[test]
    fn an_inner_export_cannot_ask_for_more_protection() {
        use crate::Flavor::{Krb5p, Sys};
        let anyone = |rule| (Clients::anyone(), rule);
        let both = vec![anyone(Rule::default().flavors([Krb5p, Sys]))];
        let kerberos = vec![anyone(Rule::default().flavors([Krb5p]))];
        let tls = vec![anyone(Rule::default().flavors([Krb5p, Sys]).channels([Channel::Tls]))];
        let reads = anyone(Rule::default().flavors([Sys]).read_only(true));
        let by_flavor = [kerberos.clone(), vec![reads]].concat();
        let holds =
            |outer: &Rules, inner| bypassed(&[("/a", outer), ("/a/b", inner)], &[]).is_empty();
        assert!(!holds(&both, &kerberos) && !holds(&both, &tls) && !holds(&by_flavor, &kerberos));
        assert!(holds(&kerberos, &both) && holds(&by_flavor, &by_flavor));
    }

    #[test]
    fn a_mount_is_a_border_if_it_is_exported_or_hidden() {
        let (reads, writes) = (vec![rule("10.0.0.0/8", true)], vec![rule("10.0.0.0/8", false)]);
        let (outer, disk, folder) = (("/a", &writes), ("/a/b", &reads), ("/a/b/c", &reads));
        assert_eq!(bypassed(&[outer, disk, folder, ("/ab", &reads)], &["/a/b"]), []);
        assert_eq!(bypassed(&[outer, folder], &["/a/b"]), [(0, 1)]);

        let hides = vec![(Clients::anyone(), Rule::default().hide_mounts(true))];
        assert_eq!(bypassed(&[("/a", &hides), folder], &["/a/b"]), []);
        assert_eq!(bypassed(&[("/a", &hides), folder], &["/a"]), [(0, 1)]);
    }
}
