//! What the built-in portmapper knows: the server's programs, and those that registered with it.

use std::net::SocketAddr;
use std::sync::OnceLock;

use pacenfs_xdr::nsm::PROGRAM as NSM;
use pacenfs_xdr::portmap;
use parking_lot::Mutex;

use super::binding::Binding;
use crate::rpc::{ProgramId, Protocol};

/// Linux's lockd registers 12 and its statd 4.
const MAX_REGISTERED: usize = 256;
const MAX_PER_USER: usize = 32;
const ROOT: u32 = 0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Owned {
    pub binding: Binding,
    pub uid: u32,
}

#[derive(Default)]
pub(crate) struct Portmapper {
    own: OnceLock<Vec<Owned>>,
    registered: Mutex<Vec<Owned>>,
}

impl Portmapper {
    /// Sets the server's own programs, once. The portmapper itself is on `extra_port`, if any.
    pub fn advertise(&self, served: &[ProgramId], address: SocketAddr, extra_port: Option<u16>) {
        let uid = rustix::process::geteuid().as_raw();
        let bindings = served.iter().flat_map(|program| {
            let port =
                extra_port.filter(|_| program.number == portmap::PROGRAM).unwrap_or(address.port());
            Binding::all_of(program, SocketAddr::new(address.ip(), port))
        });
        self.own.get_or_init(|| bindings.map(|binding| Owned { binding, uid }).collect());
    }

    /// The port of another program on this machine, even if the server has that program too.
    pub fn registered(&self, program: u32, version: u32, protocol: Protocol) -> Option<u16> {
        let registered = self.registered.lock();
        let bindings = registered.iter().map(|entry| entry.binding);
        let found = bindings.filter(|it| it.is_of(program, version) && it.protocol == protocol);
        found.min_by_key(|it| it.address.is_ipv6()).map(|it| it.address.port())
    }

    /// What a caller is told. The server's programs hide all that registered under their numbers:
    /// the kernel's lockd must not take the lock manager's place, nor a user redirect a client.
    /// But this machine's own NFS client needs the real statd, which does not start if it finds
    /// another.
    pub(super) fn shown(&self, to_this_machine: bool) -> Vec<Owned> {
        let is_hidden = |entry: &&Owned| to_this_machine && entry.binding.program == NSM;
        let own: Vec<_> = self
            .own
            .get()
            .into_iter()
            .flatten()
            .filter(|entry| !is_hidden(entry))
            .copied()
            .collect();
        let is_own = |program| own.iter().any(|entry| entry.binding.program == program);
        let registered = self.registered.lock();
        let others = registered.iter().filter(|entry| !is_own(entry.binding.program));
        own.iter().chain(others).copied().collect()
    }

    /// Whether the binding is registered now. One that is in its way stays.
    pub(super) fn set(&self, binding: Binding, uid: u32) -> bool {
        let mut registered = self.registered.lock();
        let in_the_way = registered.iter().map(|entry| entry.binding).find(|known| {
            known.is_of(binding.program, binding.version) && known.netid() == binding.netid()
        });
        if let Some(known) = in_the_way {
            return known == binding;
        }
        let has_room = registered.len() < MAX_REGISTERED
            && (uid == ROOT || registered.iter().filter(|it| it.uid == uid).count() < MAX_PER_USER);
        let is_taken = has_room && binding.address.port() != 0;
        registered.extend(is_taken.then_some(Owned { binding, uid }));
        is_taken
    }

    /// Removes those that are `meant` and the user's to remove. Returns whether none is left.
    pub(super) fn unset(&self, meant: impl Fn(&Binding) -> bool, uid: u32) -> bool {
        let mut registered = self.registered.lock();
        registered.retain(|entry| !(meant(&entry.binding) && (uid == ROOT || uid == entry.uid)));
        !registered.iter().any(|entry| meant(&entry.binding))
    }
}

#[cfg(test)]
mod tests {
    use pacenfs_xdr::nlm::PROGRAM as NLM;

    use super::*;

    fn portmapper() -> Portmapper {
        let served = [NLM, NSM].map(|number| ProgramId { number, versions: 1..=1, has_udp: true });
        let portmapper = Portmapper::default();
        portmapper.advertise(&served, "0.0.0.0:2049".parse().unwrap(), None);
        portmapper
    }

    fn at(program: u32, port: u16) -> Binding {
        Binding { program, version: 1, protocol: Protocol::Tcp, address: ([0; 4], port).into() }
    }

    fn ports(shown: &[Owned], program: u32) -> Vec<u16> {
        let of_program = shown.iter().filter(|entry| entry.binding.program == program);
        of_program.map(|entry| entry.binding.address.port()).collect()
    }

    #[test]
    fn a_client_on_this_machine_gets_our_lock_manager_and_its_own_statd() {
        let portmapper = portmapper();
        assert_eq!(ports(&portmapper.shown(true), NSM), [0; 0]);
        assert!(portmapper.set(at(NLM, 700), ROOT) && portmapper.set(at(NSM, 800), 102));

        let (here, elsewhere) = (portmapper.shown(true), portmapper.shown(false));
        assert_eq!((ports(&here, NLM), ports(&here, NSM)), (vec![2049; 2], vec![800]));
        assert_eq!([NLM, NSM].map(|program| ports(&elsewhere, program)), [[2049; 2]; 2]);
        assert_eq!(portmapper.registered(NLM, 1, Protocol::Tcp), Some(700));
        assert_eq!(portmapper.registered(NLM, 1, Protocol::Udp), None);
    }

    #[test]
    fn only_its_owner_or_root_removes_a_registration() {
        let portmapper = portmapper();
        for remover in [1000, ROOT] {
            assert!(portmapper.set(at(7, 700), 1000));
            assert!(!portmapper.unset(|_| true, 1001) && !portmapper.set(at(7, 800), 1001));
            assert_eq!(ports(&portmapper.shown(true), 7), [700]);
            assert!(portmapper.unset(|_| true, remover));
            assert_eq!(ports(&portmapper.shown(true), 7), [0; 0]);
        }
    }

    #[test]
    fn one_user_cannot_fill_the_table_and_no_one_can_overfill_it() {
        let portmapper = portmapper();
        let fill = |uid| (0..1000).filter(|&n| portmapper.set(at(uid * 1000 + n, 7), uid)).count();
        assert_eq!([fill(1), fill(2), fill(ROOT), fill(3)], [32, 32, 192, 0]);
    }
}
