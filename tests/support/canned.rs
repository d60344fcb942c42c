//! A TCP responder that does as little as `pacenfs bench` will accept, with one quirk if asked.

use std::collections::HashMap;
use std::io::{self, IoSlice, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::{Arc, RwLock};
use std::thread;

use pacenfs_xdr::nfs::{self, Handle, Procedure, Stable};
use pacenfs_xdr::rpc::{Body, Header, LAST_FRAGMENT, Outcome};
use pacenfs_xdr::{Decode, Encode, ListBuilder, Payload, Reader, mount, padding};

const LARGEST: u32 = 1 << 20;
const FOLDER: Handle<'static> = Handle::new(&[0; 32]);

/// How a [`Canned`] server departs from a good one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// Not at all.
    None,
    /// It takes this many bytes in a call and says so, and hangs up on more.
    Takes(u32),
    /// Each READ and WRITE moves half of what was asked.
    ShortTransfers,
    /// READ returns the file's first bytes, whatever the offset.
    IgnoresOffsets,
    /// COMMIT has another verifier than WRITE.
    Reboots,
    /// Every WRITE is unstable.
    NeverSyncs,
    /// A listing has the same page for ever.
    ListsForEver,
    /// It never answers GETATTR.
    FallsSilent,
    /// It closes the connection at a GETATTR.
    HangsUp,
    /// It answers GETATTR with a terminal's escape codes.
    Babbles,
    /// MOUNT is not on its port.
    LacksMount,
}

/// It serves every path, keeps only the data that is written, and runs until the process ends.
pub struct Canned {
    quirk: Quirk,
    files: RwLock<HashMap<Vec<u8>, Arc<Vec<u8>>>>,
    attr: nfs::Attr,
}

/// Replies waiting to be sent. File data is not copied into them.
#[derive(Default)]
struct Output {
    heads: Vec<u8>,
    /// Each with its place in `heads`.
    data: Vec<(usize, Arc<Vec<u8>>, Range<usize>)>,
}

impl Output {
    fn send(&mut self, stream: &mut TcpStream) -> io::Result<()> {
        let (mut slices, mut sent) = (Vec::new(), 0);
        for (place, file, range) in &self.data {
            slices.extend([&self.heads[sent..*place], &file[range.clone()]].map(IoSlice::new));
            sent = *place;
        }
        slices.push(IoSlice::new(&self.heads[sent..]));
        let mut rest = &mut slices[..];
        while rest.iter().any(|slice| !slice.is_empty()) {
            let count = stream.write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, count);
        }
        self.heads.clear();
        self.data.clear();
        Ok(())
    }
}

impl Canned {
    /// Starts one on a free port of 127.0.0.1.
    pub fn start(quirk: Quirk) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let addr = listener.local_addr().expect("the port");
        thread::spawn(move || Self::accept(&listener, quirk));
        addr
    }

    /// Serves `port` of 127.0.0.1 with no quirk, on this thread.
    pub fn run(port: u16) -> io::Result<()> {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .map(|listener| Self::accept(&listener, Quirk::None))
    }

    fn accept(listener: &TcpListener, quirk: Quirk) {
        let attr = nfs::Attr::from_bytes(&[&[0, 0, 0, 1][..], &[0; 80]].concat()).expect("a file");
        let server = Arc::new(Self { quirk, files: RwLock::default(), attr });
        for stream in listener.incoming().flatten() {
            let server = server.clone();
            thread::spawn(move || server.serve(stream));
        }
    }

    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        // As pacenfs does on loopback, or the ceiling would be lower than the server.
        socket2::SockRef::from(&stream).set_tcp_congestion(b"reno").ok();
        let (mut input, mut filled, mut output) =
            (vec![0; 2 * LARGEST as usize], 0, Output::default());
        loop {
            match stream.read(&mut input[filled..])? {
                0 => return Ok(()),
                count => filled += count,
            }
            let mut rest = &input[..filled];
            while let Some((mark, after)) = rest.split_first_chunk() {
                let length = (u32::from_be_bytes(*mark) & !LAST_FRAGMENT) as usize;
                let Some((call, after)) = after.split_at_checked(length) else { break };
                self.answer(call, &mut output).ok_or(io::ErrorKind::InvalidData)?;
                rest = after;
            }
            let used = filled - rest.len();
            input.copy_within(used..filled, 0);
            filled -= used;
            output.send(&mut stream)?;
        }
    }

    /// Appends the reply's record, if there is to be one. `None` hangs up.
    fn answer(&self, call: &[u8], output: &mut Output) -> Option<()> {
        let mut args = Reader::new(call);
        let Header { xid, body: Body::Call { target, .. } } = args.read().ok()? else {
            return None;
        };
        let (is_mount, procedure) =
            (target.program == mount::PROGRAM, target.procedure.try_into().ok()?);
        if !is_mount && (self.quirk, procedure) == (Quirk::FallsSilent, Procedure::GetAttr) {
            return Some(());
        }
        let Output { heads: out, data } = output;
        let (start, mut payload) = (out.len(), None);
        out.extend([0; 4]);
        if is_mount && self.quirk == Quirk::LacksMount {
            Header::accepted(xid, Outcome::ProgramUnavailable).encode(out);
        } else {
            Header::accepted(xid, Outcome::Success).encode(out);
            // The status of success. Clients ignore it after a reply that has none.
            0u32.encode(out);
            match is_mount {
                true => {
                    mount::MountOk { handle: FOLDER, auth_flavors: Default::default() }.encode(out)
                }
                false if procedure == Procedure::Read => {
                    payload = Some(self.read(args.read().ok()?, out)?)
                }
                false => self.results(procedure, args, out)?,
            }
        }
        let mut data_len = 0;
        if let Some((file, range)) = payload {
            data_len = range.len();
            data.push((out.len(), file, range));
            out.extend(padding(data_len));
        }
        let mark = (out.len() - start - 4 + data_len) as u32 | LAST_FRAGMENT;
        out[start..start + 4].copy_from_slice(&mark.to_be_bytes());
        Some(())
    }

    fn results(&self, procedure: Procedure, mut args: Reader<'_>, out: &mut Vec<u8>) -> Option<()> {
        let (attr, wcc) = (Some(self.attr), nfs::Wcc::default());
        match (procedure, self.quirk) {
            (Procedure::GetAttr, Quirk::HangsUp) => return None,
            (Procedure::GetAttr, Quirk::Babbles) => out.extend(b"\x1b[2J".repeat(30)),
            (Procedure::GetAttr, _) => self.attr.encode(out),
            (Procedure::Access, _) => nfs::AccessOk { attr, access: 0x3f }.encode(out),
            (Procedure::Lookup, _) => {
                let name = args.read::<nfs::LookupArgs<'_>>().ok()?.what.name;
                let mut handle = [0; 32];
                handle.get_mut(..name.len())?.copy_from_slice(name);
                nfs::LookupOk { object: Handle::new(&handle), attr, dir_attr: attr }.encode(out);
            }
            // With no handle, as the protocol allows, so the client must look the name up.
            (Procedure::Create | Procedure::MkDir, _) => {
                nfs::Created { object: None, attr, dir_wcc: wcc }.encode(out);
            }
            (Procedure::Write, _) => self.write(args.read().ok()?)?.encode(out),
            (Procedure::Commit, quirk) => {
                nfs::CommitOk { wcc, verifier: [u8::from(quirk == Quirk::Reboots); 8] }.encode(out);
            }
            (Procedure::ReadDirPlus, quirk) => one_entry(quirk != Quirk::ListsForEver, out),
            (Procedure::FsInfo, _) => {
                let blank = nfs::FsInfoOk::from_bytes(&[0; 52]).ok()?;
                nfs::FsInfoOk { read_max: self.limit(), write_max: self.limit(), ..blank }
                    .encode(out);
            }
            _ => wcc.encode(out),
        }
        Some(())
    }

    fn limit(&self) -> u32 {
        if let Quirk::Takes(limit) = self.quirk { limit } else { LARGEST }
    }

    /// How much of a transfer is done, if it is allowed.
    fn moved(&self, asked: u32) -> Option<u32> {
        let is_short = self.quirk == Quirk::ShortTransfers;
        (asked <= self.limit()).then_some(if is_short { asked.div_ceil(2) } else { asked })
    }

    fn read(
        &self,
        args: nfs::ReadArgs<'_>,
        out: &mut Vec<u8>,
    ) -> Option<(Arc<Vec<u8>>, Range<usize>)> {
        let (count, files) = (self.moved(args.count)?, self.files.read().ok()?);
        let offset = if self.quirk == Quirk::IgnoresOffsets { 0 } else { args.offset as usize };
        let (file, range) = (files.get(args.file.0)?, offset..offset + count as usize);
        let data = Payload(file.get(range.clone())?);
        nfs::ReadOk { attr: Some(self.attr), count, eof: false, data }.encode_head(out);
        Some((file.clone(), range))
    }

    fn write(&self, args: nfs::WriteArgs<'_>) -> Option<nfs::WriteOk> {
        let (count, mut files) = (self.moved(args.count)?, self.files.write().ok()?);
        let file = Arc::make_mut(files.entry(args.file.0.to_vec()).or_default());
        let range = args.offset as usize..args.offset as usize + count as usize;
        file.resize(file.len().max(range.end), 0);
        file[range].copy_from_slice(&args.data.0[..count as usize]);
        let committed =
            if self.quirk == Quirk::NeverSyncs { Stable::Unstable } else { args.stable };
        Some(nfs::WriteOk { wcc: nfs::Wcc::default(), count, committed, verifier: [0; 8] })
    }
}

fn one_entry(eof: bool, out: &mut Vec<u8>) {
    let entry = nfs::Entry { fileid: 1, name: b"\x1b[2J", cookie: nfs::Cookie(1) };
    let mut entries = ListBuilder::default();
    entries.push(&nfs::EntryPlus { entry, attr: None, handle: None });
    nfs::ReadDirPlusOk { dir_attr: None, verifier: [0; 8], entries: entries.list(), eof }
        .encode(out);
}
