//! What a call's claim to be some user is worth.
//!
//! Any program can put any uid in a call. Another machine's kernel and root are known by their low
//! port, as in exports(5). On loopback the server knows who owns the calling socket.

use pacenfs_os::FIRST_UNPRIVILEGED_PORT;

use super::clients::{Account, Client, Clients};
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
}

impl Rule {
    /// Where every caller acts as one user, a false claim gains nothing.
    pub(super) fn trust(&self, client: &Client, is_single_user: bool) -> Result<Trust, Refusal> {
        let is_low_port = client.address.port() < FIRST_UNPRIVILEGED_PORT;
        if self.ports == Ports::Privileged && !is_low_port {
            return Err(Refusal::UnprivilegedPort);
        }
        let is_proven =
            client.account.is_trusted() || (client.account == Account::Remote && is_low_port);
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
        Client { address: address.parse().unwrap(), account }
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
}
