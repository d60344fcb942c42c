//! A proxy that holds each HTTP request back for a while, and does not limit bandwidth.
//! It prints its port, and then the method of each request.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use crate::common::Result;

pub fn serve(service: SocketAddr, delay: Duration) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?.port());
    loop {
        let (client, upstream) = (listener.accept()?.0, TcpStream::connect(service)?);
        client.set_nodelay(true)?;
        upstream.set_nodelay(true)?;
        let (mut replies, mut back) = (upstream.try_clone()?, client.try_clone()?);
        // Either side may hang up at any time, which the other then learns.
        thread::spawn(move || (io::copy(&mut replies, &mut back), back.shutdown(Shutdown::Both)));
        thread::spawn(move || {
            (forward(client, &upstream, delay), upstream.shutdown(Shutdown::Both))
        });
    }
}

fn forward(client: TcpStream, mut upstream: &TcpStream, delay: Duration) -> Result<()> {
    let mut requests = BufReader::new(client);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if requests.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        println!("{}", head.split(' ').next().unwrap_or_default());
        thread::sleep(delay);
        upstream.write_all(head.as_bytes())?;
        let head = head.to_ascii_lowercase();
        assert!(
            !head.contains("transfer-encoding:"),
            "only bodies of a known length are forwarded"
        );
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        io::copy(&mut (&mut requests).take(length.unwrap_or("0").parse()?), &mut upstream)?;
    }
}
