//! The RPC programs that a server has: their numbers, their procedures and their state.

use std::sync::Arc;

use pacenfs_xdr::rpc::{Outcome, Target};
use pacenfs_xdr::{mount as mount_wire, nfs as nfs_wire, nlm, nsm, portmap, rpcbind};

use super::Class;
use crate::Exports;
use crate::metrics::ProcedureIndex;
use crate::program::{Garbage, Program, Reply, Request};
use crate::programs::mount::{self, MountList};
use crate::programs::portmap::Portmapper;
use crate::programs::{lock, nfs};

/// The one list of what is served. Version errors, the portmapper's answers and the registration
/// with rpcbind come from it.
pub(crate) const SERVED: &[Program] = &[
    Program { number: portmap::PROGRAM, versions: portmap::VERSION..=rpcbind::VERSION },
    Program { number: nfs_wire::PROGRAM, versions: nfs_wire::VERSION..=nfs_wire::VERSION },
    Program { number: mount_wire::PROGRAM, versions: 1..=mount_wire::VERSION },
    Program { number: nlm::PROGRAM, versions: nlm::VERSION..=nlm::VERSION },
    Program { number: nsm::PROGRAM, versions: nsm::VERSION..=nsm::VERSION },
];

pub(crate) struct Programs {
    portmapper: Arc<Portmapper>,
    mounts: MountList,
    locks: Arc<lock::Manager>,
}

impl Programs {
    pub fn new(portmapper: Arc<Portmapper>, locks: Arc<lock::Manager>) -> Self {
        Self { portmapper, mounts: MountList::default(), locks }
    }

    /// What `target` names on the local `port`.
    #[inline]
    pub(super) fn procedure(&self, target: Target, port: u16) -> Result<Procedure, Outcome> {
        let Target { program, version, procedure, .. } = target;
        // A firewall that opens port 111 does not mean to open the files.
        if self.portmapper.extra_port == Some(port) && program != portmap::PROGRAM {
            return Err(Outcome::ProgramUnavailable);
        }
        let found = if (program, version) == (nfs_wire::PROGRAM, nfs_wire::VERSION) {
            procedure.try_into().map(Procedure::Nfs)
        } else {
            Self::check_served(program, version)?;
            match program {
                portmap::PROGRAM if version == portmap::VERSION => {
                    procedure.try_into().map(Procedure::Portmap)
                }
                portmap::PROGRAM => procedure.try_into().map(Procedure::Rpcbind),
                mount_wire::PROGRAM => procedure.try_into().map(Procedure::Mount),
                nlm::PROGRAM => procedure.try_into().map(Procedure::Nlm),
                nsm::PROGRAM => procedure.try_into().map(Procedure::Nsm),
                _ => return Err(Outcome::ProgramUnavailable),
            }
        };
        found.map_err(|_| Outcome::ProcedureUnavailable)
    }

    fn check_served(program: u32, version: u32) -> Result<(), Outcome> {
        let served = SERVED.iter().find(|served| served.number == program);
        let versions = &served.ok_or(Outcome::ProgramUnavailable)?.versions;
        let mismatch = Outcome::ProgramMismatch { low: *versions.start(), high: *versions.end() };
        if versions.contains(&version) { Ok(()) } else { Err(mismatch) }
    }

    /// Runs any procedure. Box it: its future is as large as that of the largest.
    pub(super) async fn serve(
        &self,
        procedure: Procedure,
        request: &Request<'_>,
        exports: &Exports,
    ) -> Result<Reply, Garbage> {
        match procedure {
            Procedure::Nfs(procedure) => nfs::serve(procedure, request).await,
            Procedure::Portmap(procedure) => self.portmapper.serve_portmap(procedure, request),
            Procedure::Rpcbind(procedure) => self.portmapper.serve_rpcbind(procedure, request),
            Procedure::Mount(procedure) => {
                mount::serve(procedure, request, exports, &self.mounts).await
            }
            Procedure::Nlm(procedure) => self.locks.serve_nlm(procedure, request).await,
            Procedure::Nsm(procedure) => self.locks.serve_nsm(procedure, request).await,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Procedure {
    Nfs(nfs_wire::Procedure),
    Mount(mount_wire::Procedure),
    Portmap(portmap::Procedure),
    Rpcbind(rpcbind::Procedure),
    Nlm(nlm::Procedure),
    Nsm(nsm::Procedure),
}

impl Procedure {
    /// NFS comes first, so that its procedures' numbers are their places.
    pub fn all() -> impl Iterator<Item = Self> {
        let nfs = nfs_wire::Procedure::ALL.iter().copied().map(Self::Nfs);
        nfs.chain(mount_wire::Procedure::ALL.iter().copied().map(Self::Mount))
            .chain(portmap::Procedure::ALL.iter().copied().map(Self::Portmap))
            .chain(rpcbind::Procedure::ALL.iter().copied().map(Self::Rpcbind))
            .chain(nlm::Procedure::ALL.iter().copied().map(Self::Nlm))
            .chain(nsm::Procedure::ALL.iter().copied().map(Self::Nsm))
    }

    /// Its place in [`all`](Self::all).
    #[inline]
    pub fn index(self) -> ProcedureIndex {
        ProcedureIndex(match self {
            Self::Nfs(procedure) => procedure as usize,
            _ => self.search(),
        })
    }

    #[cold]
    fn search(self) -> usize {
        Self::all().position(|known| known == self).expect("every procedure is listed")
    }

    /// The program and the procedure, as metrics and the trace call them.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Nfs(procedure) => ("nfs", procedure.name()),
            Self::Mount(procedure) => ("mount", procedure.name()),
            Self::Portmap(procedure) => ("portmap", procedure.name()),
            Self::Rpcbind(procedure) => ("rpcbind", procedure.name()),
            Self::Nlm(procedure) => ("nlm", procedure.name()),
            Self::Nsm(procedure) => ("nsm", procedure.name()),
        }
    }

    /// Whether its results begin with a status that is numbered as those of NFS are.
    pub fn has_status(self) -> bool {
        match self {
            Self::Nfs(procedure) => procedure != nfs_wire::Procedure::Null,
            other => other == Self::Mount(mount_wire::Procedure::Mount),
        }
    }

    pub fn class(self) -> Class {
        use nfs_wire::Procedure::{
            Commit, Create, Link, MkDir, MkNod, Read, Remove, Rename, RmDir, SetAttr, Symlink,
            Write,
        };
        match self {
            Self::Nfs(Read) => Class::Read,
            Self::Nfs(Write) => Class::Write,
            Self::Nfs(Commit) => Class::Commit,
            Self::Nfs(
                SetAttr | Create | MkDir | Symlink | MkNod | Remove | RmDir | Rename | Link,
            ) => Class::Change,
            Self::Nlm(procedure) if lock::must_run_once(procedure) => Class::Change,
            _ => Class::Query,
        }
    }
}
