use super::*;

const ALL: [u32; 4] = [nfs::PROGRAM, mount::PROGRAM, NLM, NSM];

/// Behaves as rpcbind does.
#[derive(Default)]
struct Fake {
    listed: Vec<Binding>,
    ports_in_use: Vec<u16>,
    /// What is registered with this port is another user's.
    protected_port: u16,
    /// Registers between the next list and the SET that follows it.
    overtaker: Vec<Binding>,
}

fn same_place(one: &Binding, other: &Binding) -> bool {
    one.is_of(other.program, other.version) && one.netid() == other.netid()
}

impl Registry for Fake {
    fn list(&mut self) -> Result<Vec<Binding>, Error> {
        Ok(self.listed.clone())
    }

    fn set(&mut self, binding: &Binding) -> Result<bool, Error> {
        self.listed.append(&mut self.overtaker);
        let is_free = !self.listed.iter().any(|known| same_place(known, binding));
        self.listed.extend(is_free.then_some(binding));
        Ok(is_free)
    }

    fn unset(&mut self, binding: &Binding) -> Result<bool, Error> {
        let protected = self.protected_port;
        self.listed.retain(|it| !same_place(it, binding) || it.address.port() == protected);
        Ok(!self.listed.iter().any(|known| same_place(known, binding)))
    }

    fn is_in_use(&self, binding: &Binding) -> bool {
        self.ports_in_use.contains(&binding.address.port())
    }
}

fn programs(numbers: &[u32]) -> Vec<ProgramId> {
    numbers.iter().map(|&number| ProgramId { number, versions: 3..=3, has_udp: true }).collect()
}

fn bindings(numbers: &[u32], address: &str) -> Vec<Binding> {
    let of = |program| Binding::all_of(program, address.parse().unwrap());
    programs(numbers).iter().flat_map(of).collect()
}

fn server(address: &str) -> Registration {
    Registration::new(&programs(&ALL), address.parse().unwrap())
}

fn cause(claimed: Result<Option<Conflict>, Error>) -> Option<(usize, Cause)> {
    claimed.unwrap().map(|conflict| (conflict.held, conflict.cause))
}

#[test]
fn what_a_killed_server_left_is_replaced_wherever_it_listened() {
    for before in ["0.0.0.0:2049", "10.0.0.1:2049", "0.0.0.0:7000"] {
        let listed = bindings(&ALL, before);
        let mut fake = Fake { listed, ports_in_use: vec![2049], ..Fake::default() };
        let server = server("0.0.0.0:2049");
        assert_eq!(cause(server.claim(&mut fake)), None, "{before}");
        assert_eq!(fake.listed, bindings(&ALL, "0.0.0.0:2049"));
        assert!(server.has_locks(None));
        server.withdraw(&mut fake).unwrap();
        assert_eq!(fake.listed, []);
    }
}

#[test]
fn a_live_server_keeps_its_registration_through_our_start_and_exit() {
    for (program, address, port) in
        [(mount::PROGRAM, "0.0.0.0:7000", 7000), (nfs::PROGRAM, "10.0.0.2:2049", 2049)]
    {
        let theirs = bindings(&[program], address);
        let mut fake =
            Fake { listed: theirs.clone(), ports_in_use: vec![7000, 2049], ..Fake::default() };
        let server = server("10.0.0.1:2049");
        assert_eq!(cause(server.claim(&mut fake)), Some((0, Cause::Taken(port))));
        assert_eq!(fake.listed, theirs);
        server.withdraw(&mut fake).unwrap();
        assert_eq!(fake.listed, theirs);
    }
}

#[test]
fn the_lock_manager_gives_way_to_the_kernels_and_comes_back() {
    let (server, mut fake) = (server("0.0.0.0:2049"), Fake::default());
    server.claim(&mut fake).unwrap();
    let lockd = bindings(&[NLM], "0.0.0.0:700");
    fake.listed.retain(|it| it.program != NLM);
    fake.listed.extend(&lockd);
    fake.ports_in_use.push(700);

    let conflict = server.claim(&mut fake).unwrap();
    assert_eq!(
        conflict.unwrap().to_string(),
        "the lock manager is registered by another server, on port 700"
    );
    assert!(!server.has_locks(conflict));
    assert_eq!(fake.listed, [bindings(&ALL[..2], "0.0.0.0:2049"), lockd].concat());

    fake.listed.retain(|it| it.program != NLM);
    assert_eq!(cause(server.claim(&mut fake)), None);
    assert_eq!(fake.listed, bindings(&ALL, "0.0.0.0:2049"));
}

#[test]
fn a_running_statd_leaves_the_lock_manager_registered() {
    let listed = bindings(&[NSM], "0.0.0.0:800");
    let mut fake = Fake { listed, ports_in_use: vec![800], ..Fake::default() };
    let server = server("0.0.0.0:2049");
    let conflict = server.claim(&mut fake).unwrap();
    assert!(conflict.is_some() && server.has_locks(conflict));
}

#[test]
fn a_server_on_loopback_leaves_locking_to_the_machines_own_client() {
    let (server, mut fake) = (server("127.0.0.1:2049"), Fake::default());
    assert!(!server.has_locks(server.claim(&mut fake).unwrap()));
    assert_eq!(fake.listed, bindings(&ALL[..2], "127.0.0.1:2049"));
}

#[test]
fn half_a_registration_is_never_left() {
    let theirs = bindings(&[mount::PROGRAM], "0.0.0.0:7000");
    let overtaken = Fake { overtaker: theirs.clone(), ..Fake::default() };
    let blocked = Fake { listed: theirs.clone(), protected_port: 7000, ..Fake::default() };
    for (mut fake, expected) in [(overtaken, Cause::Refused), (blocked, Cause::Abandoned(7000))] {
        assert_eq!(cause(server("0.0.0.0:2049").claim(&mut fake)), Some((0, expected)));
        assert_eq!(fake.listed, theirs);
    }
}

#[test]
fn quotas_and_locks_do_not_depend_on_each_other() {
    let all = [&ALL[..], &[rquota::PROGRAM]].concat();
    let server = Registration::new(&programs(&all), "0.0.0.0:2049".parse().unwrap());
    for (rival, expected) in [(rquota::PROGRAM, &all[..4]), (NLM, &[all[0], all[1], all[4]])] {
        let theirs = bindings(&[rival], "0.0.0.0:875");
        let mut fake = Fake { listed: theirs.clone(), ports_in_use: vec![875], ..Fake::default() };
        assert_eq!(cause(server.claim(&mut fake)).is_some(), rival == NLM);
        assert_eq!(fake.listed, [theirs.clone(), bindings(expected, "0.0.0.0:2049")].concat());
        server.withdraw(&mut fake).unwrap();
        assert_eq!(fake.listed, theirs);
    }
}
