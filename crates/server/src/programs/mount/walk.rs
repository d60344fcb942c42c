//! From the path that a client names to a directory.

use crate::export::{Found, Grant, MountPath, Refusal, Refused, Visitor};
use crate::store::{Error, FileId, FileKind, Name};

/// As in Linux.
const MAX_LINKS: usize = 40;

/// Whose rights open the directories on the way.
#[derive(Clone, Copy)]
pub(crate) enum Rights {
    OfMount,
    OfCaller,
}

enum Walked<'a> {
    Directory(Grant<'a>, FileId),
    /// The same path, with its first symbolic link replaced.
    Link(MountPath),
}

/// A link gives no rights: the path that it leads to is judged as if the client had named that.
pub(crate) async fn find<'a>(
    visitor: Visitor<'a>,
    path: &MountPath,
    rights: Rights,
) -> Result<(Grant<'a>, FileId), Refused> {
    let mut path = path.clone();
    for _ in 0..=MAX_LINKS {
        match walk(visitor, &path, rights).await? {
            Walked::Directory(grant, dir) => return Ok((grant, dir)),
            Walked::Link(next) if next.to_bytes().len() <= MountPath::MAX_LEN => path = next,
            Walked::Link(_) => return Err(Error::NameTooLong.into()),
        }
    }
    Err(Error::Invalid.into())
}

async fn walk<'a>(
    visitor: Visitor<'a>,
    path: &MountPath,
    rights: Rights,
) -> Result<Walked<'a>, Refused> {
    let (mut grant, names) = visitor.table.by_path(path, visitor.client, visitor.claimed).await?;
    let (top, mut dir) = (&grant.export.paths[0], grant.export.store.root());
    for (index, name) in names.iter().enumerate() {
        let may_pass = match rights {
            Rights::OfMount => grant.may_mount_through(dir).await?,
            Rights::OfCaller => grant.may_search(dir).await?,
        };
        if !may_pass {
            return Err(Error::AccessDenied.into());
        }
        let Found { file, entered } = visitor.step(&grant, dir, &Name::new(name)?).await?;
        (grant, dir) = (entered.map_or(grant, |inner| *inner), file.id);
        if file.kind == FileKind::Symlink {
            let target = grant.export.store.read_link(&grant.caller, file.id).await?;
            let next = top.through_link(names, index, &target);
            next.below(top).ok_or(Refusal::NotExported)?;
            return Ok(Walked::Link(next));
        } else if !file.is_dir() {
            return Err(Error::NotDirectory.into());
        }
    }
    Ok(Walked::Directory(grant, dir))
}
