//! What an entry of the journal says, in XDR. docs/formats.md describes it.

use pacenfs_store::FileId;
use pacenfs_xdr::{Decode, Encode, Error, Reader, Sink};

/// Milliseconds for which servers have run on this journal. It stands still while none does, since
/// a client waits for as long as its server is down. So no reboot or change of date can move it.
pub(super) type Millis = u64;

/// Which call a record is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct CallKey {
    /// A keyed hash of all that identifies the call, but for its source port.
    pub hash: [u8; 16],
    pub port: u16,
}

/// The hashes of the names that a call changes. One may be there twice.
pub(crate) type NameKeys = [u64; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Record<'a> {
    pub time: Millis,
    /// Set if it tells of something that a power cut may undo.
    pub only_in_boot: Option<u64>,
    pub call: CallKey,
    pub event: Event<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Event<'a> {
    /// Time has passed. It is about no call.
    Tick,
    /// The store is about to be called. Only the NFS program can read `intent`.
    Intended {
        names: NameKeys,
        intent: &'a [u8],
    },
    /// The store has made the change, and perhaps a new file.
    Applied {
        made: Option<FileId>,
    },
    Replied {
        made: Option<FileId>,
        results: &'a [u8],
    },
    /// The call has had no effect, and must run if it comes again.
    Withdrawn,
}

/// A [`FileId`] in a record.
pub(crate) struct StoredId(pub FileId);

impl Encode for StoredId {
    fn encode(&self, sink: &mut impl Sink) {
        self.0.volume.encode(sink);
        self.0.inode.encode(sink);
        self.0.generation.encode(sink);
    }
}

impl Decode<'_> for StoredId {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let (volume, inode, generation) = (reader.read()?, reader.read()?, reader.read()?);
        Ok(Self(FileId { volume, inode, generation }))
    }
}

impl Record<'_> {
    /// `needs_ring` says that its writer did not wait for entries to reach the file. Only a ring can
    /// then show that none is missing.
    pub fn encode(&self, needs_ring: bool, sink: &mut impl Sink) {
        self.time.encode(sink);
        self.only_in_boot.encode(sink);
        needs_ring.encode(sink);
        self.call.hash.encode(sink);
        u32::from(self.call.port).encode(sink);
        match self.event {
            Event::Tick => 0u32.encode(sink),
            Event::Intended { names, intent } => {
                1u32.encode(sink);
                names.iter().for_each(|name| name.encode(sink));
                intent.encode(sink);
            }
            Event::Applied { made } => {
                2u32.encode(sink);
                made.map(StoredId).encode(sink);
            }
            Event::Replied { made, results } => {
                3u32.encode(sink);
                made.map(StoredId).encode(sink);
                results.encode(sink);
            }
            Event::Withdrawn => 4u32.encode(sink),
        }
    }
}

impl<'a> Record<'a> {
    /// The record, and whether it needs the ring.
    pub fn decode(body: &'a [u8]) -> Result<(Self, bool), Error> {
        let reader = &mut Reader::new(body);
        let (time, only_in_boot, needs_ring) = (reader.read()?, reader.read()?, reader.read()?);
        let call = CallKey { hash: reader.read()?, port: reader.read::<u32>()? as u16 };
        let made = |reader: &mut Reader<'_>| {
            reader.read::<Option<StoredId>>().map(|made| made.map(|id| id.0))
        };
        let event = match reader.read()? {
            0u32 => Event::Tick,
            1 => {
                Event::Intended { names: [reader.read()?, reader.read()?], intent: reader.read()? }
            }
            2 => Event::Applied { made: made(reader)? },
            3 => Event::Replied { made: made(reader)?, results: reader.read()? },
            4 => Event::Withdrawn,
            value => return Err(Error::UnknownValue { of: "Event", value }),
        };
        Ok((Self { time, only_in_boot, call, event }, needs_ring))
    }
}
