//! One client: it changes the files of its own folder at random, and knows what they must hold.

use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use pacenfs_xdr::nfs::{Stable, Status};
use support::Fh;

use crate::link::{Link, Tally};

/// A way of using files. Each keeps their number and size within bounds, so the load is steady.
pub struct Habit {
    pub name: &'static str,
    pub pause: Duration,
    files: usize,
    largest_file: usize,
    largest_call: usize,
    stabilities: &'static [Stable],
    /// Each step takes one of these.
    steps: &'static [fn(&mut Worker, usize)],
}

impl Habit {
    pub const ALL: &[Self] = &[
        Self {
            name: "backup",
            pause: Duration::from_millis(1000),
            files: 4,
            largest_file: 2 << 20,
            largest_call: 256 << 10,
            stabilities: &[Stable::Unstable],
            steps: &[Worker::replace, Worker::compare],
        },
        Self {
            name: "database",
            pause: Duration::from_millis(100),
            files: 2,
            largest_file: 256 << 10,
            largest_call: 8 << 10,
            stabilities: &[Stable::Unstable, Stable::DataSync, Stable::FileSync],
            steps: &[Worker::update, Worker::update, Worker::update, Worker::compare_and_resize],
        },
        Self {
            name: "build",
            pause: Duration::from_millis(150),
            files: 24,
            largest_file: 20 << 10,
            largest_call: 32 << 10,
            stabilities: &[Stable::Unstable, Stable::FileSync],
            steps: &[Worker::replace, Worker::relink, Worker::move_and_return, Worker::list],
        },
    ];
}

struct File {
    name: String,
    handle: Fh,
    contents: Vec<u8>,
}

pub struct Worker {
    link: Link,
    habit: &'static Habit,
    rng: Rng,
    /// Writes take their data from a random place in this, which is cheaper than making it.
    noise: Vec<u8>,
    call_size: usize,
    home: Fh,
    /// No step changes the first, so its handle and data must outlast every kill.
    files: Vec<File>,
    names_used: u64,
}

impl Worker {
    pub fn new(mut link: Link, habit: &'static Habit, name: &str, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut noise = vec![0; 2 * habit.largest_file];
        rng.fill(&mut noise);
        let export = link.mount();
        let call_size = link.transfer_size(export).min(habit.largest_call);
        let home = link.mkdir(export, name);
        let mut worker =
            Self { link, habit, rng, noise, call_size, home, files: Vec::new(), names_used: 0 };
        worker.files = (0..=habit.files).map(|_| worker.new_file()).collect();
        worker
    }

    pub fn step(&mut self) {
        let step = self.habit.steps[self.rng.usize(..self.habit.steps.len())];
        let index = self.rng.usize(1..self.files.len());
        step(self, index);
    }

    /// Checks every file through the server, and then in `folder` on the server's disk.
    pub fn finish(mut self, folder: &Path) -> Tally {
        (0..self.files.len()).for_each(|index| self.compare(index));
        self.list(0);
        for File { name, contents, .. } in &self.files {
            let on_disk = std::fs::read(folder.join(name)).expect("read the server's disk");
            assert!(on_disk == *contents, "{name} has other data on the server's disk");
        }
        self.link.tally
    }

    fn new_name(&mut self) -> String {
        self.names_used += 1;
        format!("name-{}", self.names_used)
    }

    fn new_file(&mut self) -> File {
        let name = self.new_name();
        let mut file = File { handle: self.link.create(self.home, &name), name, contents: vec![] };
        let length = self.rng.usize(1..=self.habit.largest_file);
        self.write(&mut file.contents, file.handle, 0, length);
        file
    }

    fn write(&mut self, contents: &mut Vec<u8>, file: Fh, offset: usize, length: usize) {
        let (range, noise) = (offset..offset + length, self.rng.usize(..self.habit.largest_file));
        contents.append(&mut vec![0; range.end.saturating_sub(contents.len())]);
        contents[range.clone()].copy_from_slice(&self.noise[noise..noise + length]);
        let stable = self.habit.stabilities[self.rng.usize(..self.habit.stabilities.len())];
        self.link.store(file, contents, range, (self.call_size, stable));
    }

    fn compare(&mut self, index: usize) {
        let File { handle, contents, .. } = &self.files[index];
        self.link.compare(*handle, contents, self.call_size);
    }

    /// Writes a new file, and renames it over one that has been checked a last time.
    fn replace(&mut self, index: usize) {
        let new = self.new_file();
        self.compare(index);
        let old = &mut self.files[index];
        self.link.rename(self.home.at(&new.name), self.home.at(&old.name));
        assert_eq!(self.link.size(old.handle), Err(Status::Stale), "a replaced file's handle");
        (old.handle, old.contents) = (new.handle, new.contents);
    }

    fn update(&mut self, index: usize) {
        let length = self.rng.usize(1..=3 * self.call_size);
        let offset = self.rng.usize(..self.habit.largest_file - length);
        let mut contents = std::mem::take(&mut self.files[index].contents);
        self.write(&mut contents, self.files[index].handle, offset, length);
        self.files[index].contents = contents;
    }

    fn compare_and_resize(&mut self, index: usize) {
        self.compare(index);
        if self.rng.bool() {
            let (file, length) =
                (&mut self.files[index], self.rng.usize(..self.habit.largest_file));
            self.link.resize(file.handle, length);
            file.contents.resize(length, 0);
        }
    }

    /// Gives a file a second name, and removes its first.
    fn relink(&mut self, index: usize) {
        let name = self.new_name();
        let file = &mut self.files[index];
        self.link.link(file.handle, self.home.at(&name));
        self.link.remove(self.home.at(&file.name));
        assert_eq!(self.link.lookup(self.home, &name), file.handle, "a link's handle");
        file.name = name;
    }

    /// Moves a file to a new folder, reads it there, moves it back and removes the folder.
    fn move_and_return(&mut self, index: usize) {
        let (folder_name, name) = (self.new_name(), self.files[index].name.clone());
        let folder = self.link.mkdir(self.home, &folder_name);
        self.link.rename(self.home.at(&name), folder.at(&name));
        self.compare(index);
        self.link.rename(folder.at(&name), self.home.at(&name));
        self.link.rmdir(self.home.at(&folder_name));
    }

    fn list(&mut self, _: usize) {
        let mut expected: Vec<_> = self.files.iter().map(|file| file.name.clone()).collect();
        expected.sort();
        assert_eq!(self.link.names(self.home), expected);
    }
}
