//! The system's Kerberos, and how its principals become users.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use pacenfs_os::directory;
use pacenfs_os::identity::gss;

use super::mechanism::{Accepted, FindUser, Keys, Mechanism, Rejected};

/// The codes of krb5.h.
const TICKET_EXPIRED: i32 = -1_765_328_352;
const TICKET_NOT_YET_VALID: i32 = -1_765_328_351;
const CLOCK_SKEW: i32 = -1_765_328_347;
/// Those of gssapi.h.
const BAD_MECHANISM: u32 = 1 << 16;
const DEFECTIVE_TOKEN: u32 = 9 << 16;

/// What a server needs for [Kerberos](crate::Builder::kerberos). It uses MIT's
/// `libgssapi_krb5.so.2`, which it loads at run time, and the system's `krb5.conf`.
#[derive(Clone, derive_more::Debug)]
#[debug("Kerberos {{ .. }}")]
pub struct Kerberos(pub(crate) Arc<dyn Mechanism>);

/// Why Kerberos cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KerberosError {
    /// The library is not installed.
    #[error(
        "Kerberos needs MIT's libgssapi_krb5.so.2; install it (libgssapi-krb5-2 on Debian, \
         krb5-libs on Fedora)"
    )]
    NoLibrary,
    /// The keytab cannot be read, or has no key for the service. This is the library's message.
    #[error(
        "cannot use the keytab: {0}; make one with `kadmin ktadd nfs/HOST`, and let the server's \
         user read it"
    )]
    Keytab(String),
}

impl Kerberos {
    /// Accepts tickets for the `nfs/HOST` principals in `keytab`, or else in the system's. The file
    /// is read for each ticket, so new keys need no reload.
    pub fn new(keytab: Option<&Path>) -> Result<Self, KerberosError> {
        let acceptor = gss::Acceptor::new(keytab).ok_or(KerberosError::NoLibrary)?;
        acceptor.check().map_err(|error| KerberosError::Keytab(error.text))?;
        Ok(Self(Arc::new(acceptor)))
    }
}

impl Mechanism for gss::Acceptor {
    fn accept(&self, ticket: &[u8]) -> Result<Accepted, Rejected> {
        let reject = |error| rejected(error, || self.check());
        let gss::Accepted { context, token, principal, local_name, lifetime } =
            gss::Acceptor::accept(self, ticket).map_err(reject)?;
        let [keys, bulk_keys] = context.into_pair().map_err(reject)?.map(|it| Box::new(it) as _);
        let user_name = local_name.filter(|_| !is_of_machine(&principal));
        Ok(Accepted {
            keys,
            bulk_keys,
            token: token.as_ref().into(),
            principal,
            user_name,
            lifetime,
        })
    }

    fn users(&self) -> FindUser {
        |name| directory::ids_of(&name)
    }
}

/// The names under which rpc.gssd calls for a machine's root.
fn is_of_machine(principal: &str) -> bool {
    let name = principal.rsplit_once('@').map_or(principal, |(name, _realm)| name);
    name.ends_with('$') || ["host/", "nfs/", "root/"].iter().any(|it| name.starts_with(it))
}

fn rejected(
    gss::Error { major, minor, text }: gss::Error,
    check_keytab: impl FnOnce() -> Result<(), gss::Error>,
) -> Rejected {
    let remedy = match minor.cast_signed() {
        CLOCK_SKEW | TICKET_NOT_YET_VALID => {
            "set the clocks of client, server and KDC, as with NTP"
        }
        TICKET_EXPIRED => "run kinit on the client, and check the clocks",
        _ if matches!(major, BAD_MECHANISM | DEFECTIVE_TOKEN) => {
            "it is damaged, or is not from Kerberos 5; check the client and the network"
        }
        _ if check_keytab().is_err() => {
            return Rejected {
                major,
                minor,
                cause: KerberosError::Keytab(format!("{text:?}")).to_string(),
            };
        }
        _ => {
            "the keytab needs the KDC's present key for nfs/HOST, where HOST is the name that the \
             client mounted; check with `klist -k` and `kvno`"
        }
    };
    Rejected { major, minor, cause: format!("{text:?}; {remedy}") }
}

impl Keys for gss::Context {
    fn sign(&mut self, data: &[u8]) -> Option<Bytes> {
        gss::Context::sign(self, data).map(Bytes::from_owner)
    }

    fn verify(&mut self, data: &[u8], checksum: &[u8]) -> bool {
        gss::Context::verify(self, data, checksum)
    }

    fn encrypt(&mut self, data: &[u8]) -> Option<Bytes> {
        gss::Context::encrypt(self, data).map(Bytes::from_owner)
    }

    fn decrypt(&mut self, token: &[u8]) -> Option<Bytes> {
        gss::Context::decrypt(self, &mut token.to_vec()).map(Bytes::from_owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_is_known_by_the_names_that_gssd_tries() {
        let machines = ["host/a.example@R", "nfs/a@R", "root/a@R", "LAPTOP$@AD.EXAMPLE"];
        assert_eq!(machines.map(is_of_machine), [true; 4]);
        assert_eq!(["root@R", "alice@R", "alice/admin@R", "nfs@R"].map(is_of_machine), [false; 4]);
    }

    #[test]
    fn each_cause_of_a_refusal_has_its_own_remedy() {
        let error = |major, minor: i32| gss::Error {
            major,
            minor: minor.cast_unsigned(),
            text: String::new(),
        };
        let failure = 13 << 16;
        for (refusal, is_keytab_usable, remedy) in [
            (error(failure, CLOCK_SKEW), true, "set the clocks"),
            (error(DEFECTIVE_TOKEN, 0), true, "is not from Kerberos 5"),
            (error(failure, 13), false, "let the server's user read it"),
            (error(failure, 1), true, "the KDC's present key"),
        ] {
            let check = || if is_keytab_usable { Ok(()) } else { Err(error(failure, 13)) };
            let cause = rejected(refusal, check).cause;
            assert!(cause.contains(remedy), "{cause}");
        }
    }
}
