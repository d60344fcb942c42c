//! What the server has promised one client: its names, and its files.

use std::collections::BTreeMap;

use pacenfs_xdr::nfs::Status;
use support::{Client, Fh};

use crate::file::File;
use crate::step::{Answer, Kind, Place, Step};

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub handle: Fh,
    pub kind: Kind,
}

#[derive(Clone)]
pub struct Ledger {
    pub home: Fh,
    /// Each name ever used, and what it leads to now.
    names: BTreeMap<String, (Place, Option<Node>)>,
    pub files: Vec<File>,
    acknowledged: Vec<Step>,
    in_flight: Option<Step>,
}

impl Ledger {
    pub fn new(home: Fh, shared: File) -> Self {
        let (names, files) = (BTreeMap::new(), vec![shared]);
        Self { home, names, files, acknowledged: Vec::new(), in_flight: None }
    }

    /// The names that exist.
    pub fn entries(&self) -> impl Iterator<Item = (&Place, Node)> {
        self.names.values().filter_map(|(place, node)| Some((place, (*node)?)))
    }

    /// The labels of the steps that were acknowledged.
    pub fn history(&self) -> impl Iterator<Item = &'static str> {
        self.acknowledged.iter().map(Step::label)
    }

    /// To be called before `step` is sent.
    pub fn begin(&mut self, step: Step) {
        if let Step::Change(handle, change) = &step {
            self.file(*handle).begin(change);
        }
        self.in_flight = Some(step);
    }

    /// To be called when the step last begun has its reply.
    pub fn acknowledge(&mut self, answer: Answer) {
        let step = self.in_flight.take().expect("a step was begun");
        match &step {
            Step::Make(place, kind) => {
                let made = answer.made.map(|handle| Node { handle, kind: *kind });
                self.files.extend(answer.made.filter(|_| *kind == Kind::File).map(File::new));
                self.bind(place, made);
            }
            Step::Link(handle, place) => {
                self.bind(place, Some(Node { handle: *handle, kind: Kind::File }));
            }
            Step::Rename(from, to) => {
                self.bind(to, self.names[&from.name].1);
                self.bind(from, None);
            }
            Step::Remove(place, _) => self.bind(place, None),
            Step::Change(handle, change) => self.file(*handle).acknowledge(change, answer),
        }
        self.acknowledged.push(step);
    }

    /// Points a name at `node`, and forgets whatever that leaves without a name.
    fn bind(&mut self, place: &Place, node: Option<Node>) {
        let earlier = self.names.insert(place.name.clone(), (place.clone(), node));
        if let Some((_, Some(Node { handle, .. }))) = earlier
            && self.entries().all(|(_, node)| node.handle != handle)
        {
            self.files.retain(|file| file.handle != handle);
            self.names.retain(|_, (place, _)| place.dir != handle);
        }
    }

    fn file(&mut self, handle: Fh) -> &mut File {
        self.files.iter_mut().find(|file| file.handle == handle).expect("a known file")
    }

    /// Checks the server, through the handles from before the cut. The step that was in flight may
    /// have happened or not.
    pub fn verify(&self, client: &Client) -> Result<(), String> {
        let mut finished = self.clone();
        finished.acknowledge(Answer::default());
        self.verify_exactly(client).or_else(|loss| {
            finished.verify_exactly(client).map_err(|other_loss| {
                let last = &self.acknowledged[self.acknowledged.len().saturating_sub(5)..];
                let last: String = last.iter().map(|step| format!("\n  done: {step:?}")).collect();
                let step = &self.in_flight;
                format!("{loss}{last}\n  in flight: {step:?}\n  had that finished: {other_loss}")
            })
        })
    }

    fn verify_exactly(&self, client: &Client) -> Result<(), String> {
        for (place, node) in self.names.values() {
            let found = client.lookup(place.dir, &place.name);
            let promised = node.map(|node| node.handle).ok_or(Status::NoEnt);
            if found != promised {
                return Err(format!("{place:?} is {found:?}, not {promised:?}"));
            }
        }
        self.files.iter().try_for_each(|file| {
            file.verify(client).map_err(|loss| format!("in file {:?}, {loss}", file.handle))
        })
    }
}
