//! What a call's claim to be some user is worth.
//!
//! Any program can put any uid in a call. Another machine's kernel and root are known by their low
//! port, as in exports(5). On loopback the server knows who owns the calling socket. A client
//! with a certificate is believed, and a Kerberos ticket proves the user itself.

use pacenfs_os::FIRST_UNPRIVILEGED_PORT;

use super::clients::{Account, Client, Clients};
use super::protection::{Channel, Choices, Errand, Flavor, Protection, Shortfall};
use super::refusal::Refusal;
use super::rules::{Ports, Rule, Squash};

/// Who a call is taken to be from, before any squashing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trust {
    /// The user that it names.
    Claim,
    /// This account of the server's machine, whatever the call says.
    Account(u32),
    /// No one in particular.
    Anonymous,
    /// The same, on an errand without the protection that the rule asks for.
    Unproven,
}

impl Trust {
    pub(super) fn account(self) -> Option<u32> {
        if let Self::Account(uid) = self { Some(uid) } else { None }
    }
}

/// The rule for a client, where `first` is the first of an export's `rules` that names it.
#[inline]
pub(super) fn choose<'a>(
    rules: &'a [(Clients, Rule)],
    first: Option<&'a (Clients, Rule)>,
    client: &Client,
    is_single_user: bool,
) -> Option<&'a Rule> {
    match first {
        Some((_, rule)) if client.errand == Errand::None && rule.shortfall(client).is_none() => {
            Some(rule)
        }
        _ => choose_another(rules, first.map(|(clients, _)| clients), client, is_single_user),
    }
}

fn choose_another<'a>(
    rules: &'a [(Clients, Rule)],
    own: Option<&Clients>,
    client: &Client,
    is_single_user: bool,
) -> Option<&'a Rule> {
    let named = rules.iter().filter(|(clients, _)| Some(clients) == own).map(|(_, rule)| rule);
    // A call in clear does not show which certificate its client has.
    let may_have_any = client.errand != Errand::None && client.names().is_empty();
    let certified =
        rules.iter().map(|(_, rule)| rule).filter(|it| may_have_any && it.is_for_certificate);
    let mut possible = named.chain(certified);
    let met = possible.clone().find(|rule| rule.shortfall(client).is_none());
    if client.errand == Errand::None {
        return met.or_else(|| possible.next());
    }
    // Any of these may be the rule of the client's NFS calls, so the first that serves best counts.
    let excused = possible.filter(|rule| !rule.is_denial && rule.shortfall(client).is_some());
    met.into_iter().chain(excused).min_by_key(|rule| {
        let is_refused = rule.trust(client, is_single_user).is_err();
        (is_refused, client.errand == Errand::Lock && rule.read_only)
    })
}

/// What MOUNT tells a client that has `rule` to call with, the preferred first.
pub(super) fn offered_flavors(
    rules: &[(Clients, Rule)],
    rule: &Rule,
    client: &Client,
) -> Vec<Flavor> {
    let own = rules.iter().find(|(_, it)| std::ptr::eq(it, rule)).map(|(clients, _)| clients);
    let mut offered = Vec::new();
    for (clients, it) in rules {
        if Some(clients) == own || rule.is_for_certificate && it.is_for_certificate {
            for flavor in
                it.preferred_flavors.iter().copied().chain(it.allowed_flavors(client).iter())
            {
                if !offered.contains(&flavor) {
                    offered.push(flavor);
                }
            }
        }
    }
    if !client.expected.kerberos && offered.contains(&Flavor::Sys) {
        vec![Flavor::Sys]
    } else {
        offered
    }
}

impl Rule {
    fn allowed_channels(&self, client: &Client) -> Choices<Channel> {
        let expects_tls = client.expected.tls;
        self.channels.unwrap_or(if expects_tls {
            Choices::all_but(Channel::Clear)
        } else {
            Choices::all()
        })
    }

    fn allowed_flavors(&self, client: &Client) -> Choices<Flavor> {
        let usual = if client.expected.kerberos { Choices::all_but } else { Choices::only };
        self.flavors.unwrap_or(usual(Flavor::Sys))
    }

    #[inline]
    pub(super) fn shortfall(&self, client: &Client) -> Option<Shortfall> {
        let proved = client.proof.as_ref().map(|proof| (proof.channel, proof.flavor));
        let (channel, flavor) = proved.unwrap_or((Channel::Clear, Flavor::Sys));
        let (channels, flavors) = (self.allowed_channels(client), self.allowed_flavors(client));
        if self.is_for_certificate && client.names().is_empty() {
            Some(Shortfall::Certificate)
        } else if !channels.contains(channel) {
            Some(Shortfall::Channel { used: channel, allowed: channels })
        } else if !flavors.contains(flavor) {
            Some(Shortfall::Flavor { used: flavor, allowed: flavors })
        } else {
            None
        }
    }

    #[inline]
    pub(super) fn protection(&self, client: &Client) -> Protection {
        match self.shortfall(client) {
            None => Protection::Met,
            Some(_) if client.errand != Errand::None => Protection::Excused,
            Some(shortfall) => Protection::Lacking(shortfall),
        }
    }

    /// Where every caller acts as one user, a false claim gains nothing.
    pub(super) fn trust(&self, client: &Client, is_single_user: bool) -> Result<Trust, Refusal> {
        match self.protection(client) {
            Protection::Met => self.weigh(client, is_single_user),
            Protection::Lacking(shortfall) => Err(Refusal::Unprotected(shortfall)),
            // Its port counts as much as that of the client's NFS calls could.
            Protection::Excused
                if self.ports == Ports::Privileged || self.serves_only_unnamed(client) =>
            {
                self.weigh(client, is_single_user).map(|_| Trust::Unproven)
            }
            Protection::Excused => Ok(Trust::Unproven),
        }
    }

    /// Whether it serves no call that has a certificate or a ticket.
    fn serves_only_unnamed(&self, client: &Client) -> bool {
        self.allowed_flavors(client) == Choices::only(Flavor::Sys)
            && !self.allowed_channels(client).contains(Channel::MutualTls)
    }

    fn weigh(&self, client: &Client, is_single_user: bool) -> Result<Trust, Refusal> {
        let proof = client.proof.as_deref();
        if let Some(ticket) = proof.filter(|proof| proof.flavor != Flavor::Sys) {
            let uid = ticket.uid.map(|own| self.uid.unwrap_or(own));
            return Ok(uid.map_or(Trust::Anonymous, Trust::Account));
        }
        let is_low_port = client.address.port() < FIRST_UNPRIVILEGED_PORT;
        if self.ports == Ports::Privileged && !is_low_port {
            return Err(Refusal::UnprivilegedPort);
        }
        if let Some(uid) = self.uid {
            return Ok(Trust::Account(uid));
        }
        let is_proven = client.account.is_trusted()
            || (client.account == Account::Remote && is_low_port)
            || proof.is_some_and(|proof| proof.channel == Channel::MutualTls);
        match client.account {
            _ if is_proven || self.ports == Ports::Any => Ok(Trust::Claim),
            _ if self.squash == Squash::All => Ok(Trust::Anonymous),
            _ if is_single_user => Ok(Trust::Claim),
            Account::Other(uid) => Ok(Trust::Account(uid)),
            _ if self.read_only => Ok(Trust::Anonymous),
            Account::Remote => Err(Refusal::UnprivilegedPort),
            // Even from a low port: in a container and on macOS, anyone may bind one.
            _ => Err(Refusal::UnknownAccount),
        }
    }

    /// Whether other accounts of this machine may be among `clients`, and then act as themselves.
    /// The server reads their groups from the user database, which a sandbox must allow.
    pub fn tells_accounts_apart(&self, clients: &Clients) -> bool {
        self.ports != Ports::Any && self.squash != Squash::All && clients.may_have_other_accounts()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HIGH_PORT: Result<Trust, Refusal> = Err(Refusal::UnprivilegedPort);

    fn client(address: &str, account: Account) -> Client {
        Client::new(address.parse().unwrap(), account)
    }

    #[test]
    fn another_machine_is_believed_from_a_high_port_only_where_that_is_harmless_or_asked_for() {
        let rule = Rule::default;
        for (rule, is_single_user, from_high_port) in [
            (rule(), false, HIGH_PORT),
            (rule().squash(Squash::None), false, HIGH_PORT),
            (rule().read_only(true), false, Ok(Trust::Anonymous)),
            (rule().squash(Squash::All), false, Ok(Trust::Anonymous)),
            (rule(), true, Ok(Trust::Claim)),
            (rule().privileged_port(false), false, Ok(Trust::Claim)),
            (rule().privileged_port(true).read_only(true).squash(Squash::All), true, HIGH_PORT),
        ] {
            for host in ["192.0.2.1", "[2001:db8::1]"] {
                let from = |port| client(&format!("{host}:{port}"), Account::Remote);
                assert_eq!(rule.trust(&from(1023), is_single_user), Ok(Trust::Claim), "{rule:?}");
                assert_eq!(rule.trust(&from(1024), is_single_user), from_high_port, "{rule:?}");
            }
        }
    }

    #[test]
    fn on_loopback_the_owner_of_the_socket_counts_and_its_port_does_not() {
        for address in ["127.0.0.1:700", "127.0.0.9:7000", "[::1]:700", "[::1]:7000"] {
            let trust = |account| Rule::default().trust(&client(address, account), false);
            assert_eq!([Account::Own, Account::Root].map(trust), [Ok(Trust::Claim); 2]);
            assert_eq!(trust(Account::Other(7)), Ok(Trust::Account(7)));
            assert_eq!(trust(Account::Unknown), Err(Refusal::UnknownAccount));
        }
        let secure = Rule::default().privileged_port(true);
        let trust = |address, account| secure.trust(&client(address, account), false);
        assert_eq!(trust("127.0.0.1:700", Account::Other(7)), Ok(Trust::Account(7)));
        assert_eq!(trust("127.0.0.1:7000", Account::Own), HIGH_PORT);
    }

    #[test]
    fn a_mount_in_clear_needs_no_low_port_if_the_calls_that_follow_may_not() {
        let mut mount = client("192.0.2.1:7000", Account::Remote);
        (mount.expected.tls, mount.errand) = (true, Errand::Mount);
        let trust = |rule: Rule| rule.trust(&mount, false);
        assert_eq!(trust(Rule::default()), Ok(Trust::Unproven));
        assert_eq!(trust(Rule::default().channels([Channel::Tls])), HIGH_PORT);
        assert_eq!(trust(Rule::default().privileged_port(true)), HIGH_PORT);
    }
}
