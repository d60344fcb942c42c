//! GETATTR, SETATTR and ACCESS.

use std::borrow::Cow;

use pacenfs_xdr::nfs::{AccessArgs, AccessOk, Attr, GetAttrArgs, SetAttrArgs, Time, Wcc, access};

use super::error::{Error, Outcome};
use super::intent::{Intent, settable};
use super::object::{Changing, Object};
use super::{convert, permission};
use crate::rpc::{Request, Results};
use crate::store::{Attributes, Caller, Change, FileKind, SetAttributes, SetTime};

pub(super) async fn get(request: &Request<'_>, args: GetAttrArgs<'_>) -> Outcome<()> {
    let object = Object::open(request, args.object).await?;
    Ok(Results::ok(object.describe(&object.attributes)))
}

pub(super) async fn set(request: &Request<'_>, args: SetAttrArgs<'_>) -> Outcome<Wcc> {
    let object = Changing::open(request, args.object).await?;
    let result = async {
        object.require_writable_export()?;
        let asked = convert::change(args.attr)?;
        let applied = match args.guard {
            Some(ctime) => apply_guarded(&object, asked, ctime).await,
            None => apply_last(&object, asked).await,
        };
        let changed = finish_create(&object, asked, applied).await?;
        if changed { object.sync(&[object.id()]).await } else { Ok(()) }
    };
    let ((), wcc) = object.finish(result.await).await?;
    Ok(Results::ok(wcc))
}

/// The SETATTR after an exclusive CREATE is the rest of an `open`, which does not fail where a new
/// file cannot be given a mode, as on FAT. Its times must still stop being the verifier.
async fn finish_create(
    object: &Changing<'_>,
    asked: SetAttributes,
    applied: Result<bool, Error>,
) -> Result<bool, Error> {
    let is_first = object.grant.export.unfinished.remove(object.id(), object.caller().uid);
    let is_of_open = is_first && asked.uid.or(asked.gid).is_none() && asked.size.unwrap_or(0) == 0;
    if !is_of_open || !matches!(applied, Err(Error::Perm | Error::Access | Error::NotSupp)) {
        return applied;
    }
    let now = Some(SetTime::Now);
    let touch = SetAttributes::default().with_accessed(now).with_modified(now);
    apply(object, &object.attributes, touch).await
}

async fn apply_guarded(
    object: &Changing<'_>,
    asked: SetAttributes,
    ctime: Time,
) -> Result<bool, Error> {
    let _alone = object.grant.export.guard_lock.lock().await;
    let now = object.store().attributes(object.caller(), object.id()).await?;
    if convert::time(now.changed) != ctime {
        return Err(Error::NotSync);
    }
    apply(object, &now, asked).await
}

/// Changes `file`, which is in the export of `via`. False if that left nothing to do.
pub(super) async fn apply(
    via: &Changing<'_>,
    file: &Attributes,
    asked: SetAttributes,
) -> Result<bool, Error> {
    let Some((caller, change)) = prepare(via, file, asked).await? else { return Ok(false) };
    via.store().set_attributes(&caller, file.id, &change).await?;
    via.applied(None);
    via.grant.export.writer.note_attributes_changed(file.id);
    Ok(true)
}

/// The same for the call's own file, where nothing but the sync follows if it succeeds.
async fn apply_last(object: &Changing<'_>, asked: SetAttributes) -> Result<bool, Error> {
    let Some((caller, change)) = prepare(object, &object.attributes, asked).await? else {
        return Ok(false);
    };
    object.change(&caller, Change::SetAttributes { id: object.id(), change: &change }).await?;
    object.applied(None);
    Ok(true)
}

/// Checks what is `asked`, does what must come before it, and returns what is left to do, and as
/// whom.
async fn prepare<'a>(
    via: &'a Changing<'_>,
    file: &Attributes,
    asked: SetAttributes,
) -> Result<Option<(Cow<'a, Caller>, SetAttributes)>, Error> {
    let change = via.permit_change(file, asked).await?;
    if change == SetAttributes::default() {
        return Ok(None);
    }
    let intent = || Intent::SetAttr {
        file: file.id,
        found: settable(file),
        change,
        caller: via.caller().clone(),
    };
    let caller = via.intend(intent).await;
    if change.size.is_some() && change.mode.is_none() {
        clear_set_ids(via, file).await?;
    }
    Ok(Some((caller, change)))
}

/// Comes before any change of data, so that no one can put their code into a set-id program.
pub(super) async fn clear_set_ids(via: &Object<'_>, file: &Attributes) -> Result<(), Error> {
    let is_root = via.caller().is_root() && via.grant.guest.is_none();
    let mode = permission::mode_without_set_ids(file).filter(|_| !is_root);
    // A single user cannot change the mode of another's file; the kernel then clears the bits.
    if mode.is_none() || (via.is_single_user() && via.caller().uid != file.uid) {
        return Ok(());
    }
    let change = SetAttributes::default().with_mode(mode);
    via.store().set_attributes(&Caller::new(file.uid, file.gid), file.id, &change).await?;
    via.grant.export.writer.note_attributes_changed(file.id);
    Ok(())
}

pub(super) async fn access(request: &Request<'_>, args: AccessArgs<'_>) -> Outcome<Option<Attr>> {
    let object = Object::open(request, args.object).await?;
    let asked = async {
        let may = object.permissions().await?;
        Ok((may, object.store().access_limit(object.caller(), &object.attributes).await?))
    };
    let (mut may, limit) = asked.await.map_err(|error: Error| object.fail(error))?;
    may.read &= limit.read;
    may.write &= limit.write;
    may.execute &= limit.execute;
    let when = |allowed: bool, bits: u32| if allowed { bits } else { 0 };
    let change = access::MODIFY | access::EXTEND;
    let stores_changes = may.write && !object.grant.rule.read_only;
    let granted = when(may.read, access::READ)
        | match object.attributes.kind {
            FileKind::Directory => {
                when(may.execute, access::LOOKUP | when(stores_changes, change | access::DELETE))
            }
            FileKind::Regular | FileKind::Symlink => {
                when(may.execute, access::EXECUTE) | when(stores_changes, change)
            }
            // Writing to a device or a pipe happens on the client, so a read-only export allows it.
            _ => when(may.execute, access::EXECUTE) | when(may.write, change),
        };
    Ok(Results::ok(AccessOk { attr: object.attr(), access: granted & args.access }))
}
