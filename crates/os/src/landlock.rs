//! Landlock: the kernel's own check of which files a process opens, makes and removes.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

/// What the process may do with a file, or with everything below a directory.
#[derive(Clone, Copy, Debug)]
pub enum Right {
    Read,
    ReadAndList,
    /// Everything but running programs.
    Change,
}

/// Confines the process to `allowed`, for good. Paths that cannot be opened are passed over.
///
/// Returns a descriptor for each path. On procfs and 9p, a rule lasts only while its file is open.
///
/// It binds only the calling thread and those that it starts, so there must be no other yet.
#[cfg(not(portable))]
pub fn confine(allowed: &[(PathBuf, Right)]) -> io::Result<Vec<Option<OwnedFd>>> {
    use landlock::{
        ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
        RulesetCreatedAttr, RulesetStatus,
    };
    use rustix::fs::{Mode, OFlags};

    if std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("threads have started already"));
    }
    let unavailable = || {
        io::Error::other("it needs Linux 5.19 or later, with `landlock` among its security modules")
    };
    // Before version 2 no file could be moved to another directory. Version 3 covers truncation.
    let everything = AccessFs::from_all(ABI::V3);
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let required =
        required.handle_access(AccessFs::from_all(ABI::V2)).map_err(|_| unavailable())?;
    let ruleset = required.set_compatibility(CompatLevel::BestEffort).handle_access(everything);
    let mut ruleset = ruleset.and_then(Ruleset::create).map_err(io::Error::other)?;
    let open = |path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
    let files: Vec<_> = allowed.iter().map(|(path, _)| open(path)).collect();
    for ((_, right), file) in allowed.iter().zip(&files) {
        let rights = match right {
            Right::Read => AccessFs::ReadFile.into(),
            Right::ReadAndList => AccessFs::ReadFile | AccessFs::ReadDir,
            Right::Change => everything & !AccessFs::Execute,
        };
        if let Some(file) = file {
            ruleset = ruleset.add_rule(PathBeneath::new(file, rights)).map_err(io::Error::other)?;
        }
    }
    let status = ruleset.restrict_self().map_err(io::Error::other)?;
    if status.ruleset == RulesetStatus::NotEnforced { Err(unavailable()) } else { Ok(files) }
}

#[cfg(portable)]
pub fn confine(_: &[(PathBuf, Right)]) -> io::Result<Vec<Option<OwnedFd>>> {
    Err(io::Error::other("only Linux has it"))
}
