//! The call that asks for TLS, and sequences of RPCSEC_GSS calls. The mechanism has no secrets, so
//! the target can sign whatever the fuzzer makes up, and so gets it past the checksums.

#![no_main]

use pacenfs::fuzzing::{Direct, Sender, Toy, consent_to_tls};
use pacenfs::store::MemoryStore;
use pacenfs::{Clients, Export, Rule, Squash};
use pacenfs_fuzz::sow;
use pacenfs_xdr::gss::{InitResults, Service, Signed, Step};
use pacenfs_xdr::mount::{MountArgs, MountOk, Path};
use pacenfs_xdr::nfs::{NullArgs, Procedure};
use pacenfs_xdr::rpc::{AUTH_TLS, Auth, Body, Header, Outcome, ReplyStatus, Target, Xid};
use pacenfs_xdr::{Decode, Encode, Reader, padding, record};
use tokio::runtime::Runtime;

const NULL: Target = Target::of::<NullArgs>();
const SERVICES: [Service; 3] = [Service::None, Service::Integrity, Service::Privacy];
/// What a move sends: its bytes as a whole message, as the body behind a true header, as true
/// arguments, or as arguments that are altered on their way.
const RAW: u32 = 0;
const BODY: u32 = 1;
const TRUE: u32 = 2;
const ALTERED: u32 = 3;

libfuzzer_sys::fuzz_target!(init: sow("protected", seeds()), |input| {
    check_probe(&input[..input.len().min(probe().len())]);
    let (session, mut moves) = (Session::start(), Reader::new(input));
    while let (Ok(words), Ok(bytes)) = (read_words(&mut moves), moves.read()) {
        session.play(words, bytes);
    }
});

/// A move's kind, and its call's step, sequence number, service and procedure.
fn read_words(moves: &mut Reader<'_>) -> Result<[u32; 5], pacenfs_xdr::Error> {
    Ok([moves.read()?, moves.read()?, moves.read()?, moves.read()?, moves.read()?])
}

fn seeds() -> Vec<Vec<u8>> {
    let encode = |words: [u32; 5], bytes: &[u8]| {
        [words.map(u32::to_be_bytes).concat(), bytes.to_bytes()].concat()
    };
    let mut seeds = vec![probe(), encode([RAW; 5], &probe()[4..]), encode([RAW; 5], &init())];
    let arguments = [&(&b"name"[..]).to_bytes()[..], &[0; 24]].concat();
    for service in 0..3 {
        let call = |kind, step, sequence, bytes: &[u8]| {
            encode([kind, step, sequence, service, Procedure::MkDir as u32], bytes)
        };
        let body = Toy::body(3, SERVICES[service as usize], &arguments);
        let destroy = encode([BODY, 3, 4, service, 0], &[]);
        let calls = [call(TRUE, 0, 1, &arguments), call(ALTERED, 0, 2, &arguments)];
        seeds.push([calls.concat(), call(BODY, 0, 3, &body), destroy].concat());
    }
    seeds
}

fn probe() -> Vec<u8> {
    let call = Header::call(Xid(0), NULL, Auth { flavor: AUTH_TLS, ..Auth::default() }).to_bytes();
    [&record::mark(call.len())[..], &call].concat()
}

/// Only the xid, the program and its version are the client's to choose.
fn check_probe(start: &[u8]) {
    let fixed = |it: &[u8]| Some([it.get(..4)?, it.get(8..16)?, it.get(24..)?].concat());
    let consent = consent_to_tls(start);
    assert_eq!(consent.is_some(), fixed(start) == fixed(&probe()));
    assert!(consent.is_none_or(|reply| reply[4..8] == start[4..8]), "it has another xid");
}

fn init() -> Vec<u8> {
    let credential = Toy::credential(Step::Init, 0, Service::None, &[]);
    Toy::message(0, NULL, &credential, &(&b"0"[..]).to_bytes())
}

struct Session {
    server: Direct,
    sender: Sender,
    /// As it begins a call's arguments.
    root: Vec<u8>,
    context: Vec<u8>,
    runtime: Runtime,
}

impl Session {
    fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        let rule = Rule::default().squash(Squash::None);
        let export = Export::new("/m", MemoryStore::new(16 << 10)).allow(Clients::anyone(), rule);
        let server = Direct::new(vec![export], 64).expect("a server").with_kerberos();
        let sender = server.tcp_sender(([192, 0, 2, 1], 700).into(), 16 << 10);
        let (root, context, runtime) = (Vec::new(), Vec::new(), runtime.expect("a runtime"));
        let mut session = Self { server, sender, root, context, runtime };

        let header = Header::call(Xid(0), Target::of::<MountArgs<'_>>(), Auth::default());
        let mount = [header.to_bytes(), MountArgs { path: Path::new(b"/m") }.to_bytes()].concat();
        let mounted = session.send(&mount).expect("a mount").results;
        session.root = MountOk::from_bytes(&mounted[4..]).expect("a handle").handle.to_bytes();
        let made = session.send(&init()).expect("a context").results;
        session.context = InitResults::from_bytes(&made).expect("its handle").handle.into();
        session
    }

    /// `None` if the message is dropped or denied.
    fn send(&self, message: &[u8]) -> Option<Accepted> {
        let call = message.to_vec().into();
        let reply = self.runtime.block_on(self.server.call(self.sender.clone(), &call))?;
        let mut reader = Reader::new(&reply);
        let header: Header<'_> = reader.read().expect("the reply has a header");
        assert_eq!(header.xid.to_bytes(), message[..4]);
        let Body::Reply { status } = header.body else { panic!("the reply is a call") };
        let ReplyStatus::Accepted { verifier, outcome } = status else { return None };
        Some(Accepted { verifier: verifier.body.0.into(), outcome, results: reader.rest().into() })
    }

    fn play(&self, [kind, step, sequence, service, procedure]: [u32; 5], bytes: &[u8]) {
        let (kind, service) = (kind % 4, SERVICES[service as usize % SERVICES.len()]);
        let message = |step, body: &[u8]| {
            let credential = Toy::credential(step, sequence, service, &self.context);
            Toy::message(sequence, Target { procedure, ..NULL }, &credential, body)
        };
        let arguments = [&self.root, bytes, padding(bytes.len())].concat();
        let mut body = Toy::body(sequence, service, &arguments);
        let is_altered = kind == ALTERED && service != Service::None;
        if is_altered {
            // Behind the length, and short of the padding.
            let at = 4 + step as usize % (body.len() - 8);
            body[at] ^= 1;
        }
        let steps = [Step::Data, Step::Init, Step::ContinueInit, Step::Destroy];
        match kind {
            RAW => _ = self.send(bytes),
            BODY => _ = self.send(&message(steps[step as usize % steps.len()], bytes)),
            _ => {
                let call = message(Step::Data, &body);
                let Some(reply) = self.send(&call) else { return };
                assert!(!is_altered || reply.outcome == Outcome::GarbageArguments);
                reply.check_seal(sequence, service);
                assert!(self.send(&call).is_none(), "a replay was accepted");
            }
        }
    }
}

struct Accepted {
    verifier: Vec<u8>,
    outcome: Outcome,
    results: Vec<u8>,
}

impl Accepted {
    fn check_seal(&self, sequence: u32, service: Service) {
        assert_eq!(self.verifier, Toy::checksum(&sequence.to_be_bytes()));
        let data = match service {
            _ if self.outcome != Outcome::Success => return assert!(self.results.is_empty()),
            Service::None => return,
            Service::Integrity => {
                let Signed { data, checksum } = Decode::from_bytes(&self.results).expect("signed");
                assert_eq!(checksum, Toy::checksum(data));
                data.to_vec()
            }
            Service::Privacy => {
                let token = Decode::from_bytes(&self.results).expect("a token");
                Toy::unscramble(token).expect("it decrypts")
            }
        };
        assert!(data.starts_with(&sequence.to_be_bytes()), "it is sealed for another call");
    }
}
