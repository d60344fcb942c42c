//! Both ends of one call: a client encodes MNT, a server answers it, and the client reads the reply.

use pacenfs_xdr::mount::{MountArgs, MountOk, Path, Status};
use pacenfs_xdr::nfs::Handle;
use pacenfs_xdr::rpc::{AUTH_SYS, Auth, Body, Header, Outcome, Target, Xid};
use pacenfs_xdr::{Decode, Encode, Error, Reader, Words};

const ROOT_HANDLE: [u8; 32] = [7; 32];
const FLAVORS: [[u8; 4]; 1] = [AUTH_SYS.to_be_bytes()];

fn answer(call: &[u8]) -> Result<Vec<u8>, Error> {
    let mut reader = Reader::new(call);
    let Header { xid, body } = Header::decode(&mut reader)?;
    if !matches!(body, Body::Call { target, .. } if target == Target::of::<MountArgs>()) {
        return Ok(Header::accepted(xid, Outcome::ProcedureUnavailable).to_bytes());
    }
    // The path is borrowed from `call`.
    let results = match MountArgs::decode(&mut reader)?.path.0 {
        b"/export" => {
            Ok(MountOk { handle: Handle::new(&ROOT_HANDLE), auth_flavors: Words(&FLAVORS) })
        }
        _ => Err(Status::NoEnt),
    };
    let mut reply = Header::accepted(xid, Outcome::Success).to_bytes();
    results.encode(&mut reply);
    Ok(reply)
}

fn main() -> Result<(), Error> {
    for (path, expected) in [("/export", Ok(&ROOT_HANDLE[..])), ("/other", Err(Status::NoEnt))] {
        let mut call = Header::call(Xid(1), Target::of::<MountArgs>(), Auth::default()).to_bytes();
        MountArgs { path: Path::new(path.as_bytes()) }.encode(&mut call);

        let reply = answer(&call)?;
        let mut reader = Reader::new(&reply);
        assert!(Header::decode(&mut reader)?.is_success());
        let results: Result<MountOk<'_>, Status> = reader.read()?;
        println!("{path}: {results:?}");
        assert_eq!(results.map(|mounted| mounted.handle.0), expected);
    }
    Ok(())
}
